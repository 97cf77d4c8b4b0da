"""The task checks: what a server asks of an artifact beyond a short greedy continuation, on any runner."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.checks import (
    BEAMS,
    DEGENERATE,
    LONG,
    MIXED,
    REPEATED,
    ROUGE,
    not_run,
    without_problems,
    worst,
)
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.runner import Generation, Request, Runner
from enginebuild_builder.modeling.serving import serving_of
from enginebuild_builder.validate.output import check_form, malformed
from enginebuild_builder.validate.tasks.agreement import Judge
from enginebuild_builder.validate.tasks.degenerate import check_degenerate
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tasks.requests import Planner
from enginebuild_builder.validate.tasks.rouge import check_rouge
from enginebuild_builder.validate.tasks.samples import Sample, samples_of
from enginebuild_builder.validate.tasks.text import Text
from enginebuild_builder.validate.tolerances import tolerances_of

if TYPE_CHECKING:  # Importing it starts MPI.
    from enginebuild_builder.modeling.group import Group

Answer = tuple[Request, Sequence[Generation]]


class Tasks:
    """Every rank calls `run` while the artifact is loaded, and rank 0 calls `judge` once it is freed.

    `greedy` is the request of the checks that always run. `tokenizer` is None on other ranks, or if there is none.
    """

    def __init__(self, job: Job, greedy: Request, tokenizer: Any) -> None:
        self._job, self._greedy, self._text = job, greedy, Text(job, tokenizer)
        self._results: dict[str, list[Answer] | Check] = {}

    def run(self, runner: Runner, world: "Group", progress: Callable[[str], None]) -> None:
        planned = list(Planner(self._job, self._text, self._greedy).tasks()) if world.rank == 0 else None
        for name, requests in world.broadcast(planned):
            if isinstance(requests, Check):
                self._results[name] = requests
                continue
            progress(f"Generating for {name}")
            self._results[name] = [(request, runner.generate(request)) for request in requests]

    def judge(self, generations: Sequence[Generation], oracle: Oracle) -> list[Check]:
        """`generations` answer the greedy request."""
        judge = Judge(oracle, tolerances_of(self._job.spec))
        if self._job.spec.model.config is None:
            checks = [_unless_too_large(DEGENERATE, lambda: self._degenerate(generations, judge))]
        else:
            checks = check_form(self._greedy, generations, self._job.shape.vocab_size)
        for name, result in self._results.items():
            checks.append(result if isinstance(result, Check) else self._verdict(name, result, judge))
        return checks

    def _degenerate(self, generations: Sequence[Generation], judge: Judge) -> Check:
        answers = [(self._greedy, generations)]
        answers += [answer for result in self._results.values() if isinstance(result, list) for answer in result]
        samples = [
            sample
            for request, found in answers
            for sample in samples_of(request, found[: len(request.prompts)])
            # Sampled tokens need not be near the source's best, and malformed ones fail their own check.
            if not request.sampling and all(0 <= token < self._job.shape.vocab_size for token in sample.tokens)
        ]
        return check_degenerate(samples, self._text, judge)

    def _verdict(self, name: str, answers: list[Answer], judge: Judge) -> Check:
        if problems := [problem for answer in answers for problem in malformed(*answer, self._job.shape.vocab_size)]:
            return without_problems(name, problems)
        if self._job.spec.weightless:
            return not_run(name, "random weights have no source to compare with")
        # A repeated prompt is judged by its second answer.
        samples = [sample for answer in answers[name == REPEATED :] for sample in samples_of(*answer)]
        return _unless_too_large(name, lambda: self._compare(name, samples, judge))

    def _compare(self, name: str, samples: list[Sample], judge: Judge) -> Check:
        if name == ROUGE and (settings := self._job.spec.validation.rouge):
            return check_rouge(samples, settings, self._text, judge)
        groups: dict[str, list[Sample]] = {}
        for sample in samples:
            groups.setdefault(self._describe(name, sample), []).append(sample)
        checks = [judge.compare(name, group, detail) for detail, group in groups.items()]
        # The figure is a divergence where there are logits, and else an agreement.
        checks.sort(key=lambda check: check.value or 0, reverse=samples[0].generation.logits is not None)
        return worst(checks)

    def _describe(self, name: str, sample: Sample) -> str:
        lora, serving = self._job.spec.lora, serving_of(self._job)
        if lora and sample.adapter is not None:
            return f"adapter {lora.adapters[sample.adapter].name}"
        if name == LONG:
            window = sample.request.window or self._job.shape.sliding_window
            chunks = f", in chunks of {serving.chunk}" if serving.chunk and serving.chunk < len(sample.prompt) else ""
            return f"{len(sample.prompt)} tokens{chunks}" + (f", window {window}" if window else "")
        return {
            REPEATED: f"{'with' if serving.reuse else 'without'} KV cache reuse",
            BEAMS: f"{sample.request.beams} beams",
            MIXED: "no adapter",
        }.get(name, "")


def _unless_too_large(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except torch.OutOfMemoryError:
        message = f"the source ran out of GPU memory on the prompts of {name}, so nothing was compared."
        remedy = "Lower validation.longPrompts.tokens, rouge.promptTokens or beams. The artifact is kept for that."
        raise BuildError(Reason.GPU_OUT_OF_MEMORY, "spec.validation", message, remedy) from None
