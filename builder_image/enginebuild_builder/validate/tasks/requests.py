"""Which task checks a build gets, and what each asks the artifact."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enginebuild_api.errors import BuildError
from enginebuild_api.models.adapters import CONFIG_NAME, WEIGHTS_NAME, read_adapter
from enginebuild_api.protocol.checks import (
    ALONE,
    BEAMS,
    LONG,
    MIXED,
    REPEATED,
    ROUGE,
    SAMPLING,
    not_run,
    without_problems,
)
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Check
from enginebuild_api.resources.spec.validation import LongPrompts, Rouge, Sampling
from enginebuild_builder.inputs.adapter import check_adapter
from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.modeling.runner import Request
from enginebuild_builder.modeling.serving import capacity_of, serving_of
from enginebuild_builder.validate.tasks.text import Text

_ARTICLE_TOKENS = 1024
_PROMPTS = 3

# A task's requests, or the verdict of one that cannot be asked.
Planned = tuple[str, list[Request] | Check]


def summarized_rows(rouge: Rouge, text: Text) -> list[Row]:
    return [row for row in text.rows if row.summary or rouge.against == "source"][: rouge.samples]


class Planner:
    """`greedy` is the request of the checks that always run. Those that need short prompts take its first ones."""

    def __init__(self, job: Job, text: Text, greedy: Request) -> None:
        self._job, self._text, self._settings = job, text, job.spec.validation
        self._capacity, self._serving = capacity_of(job), serving_of(job)
        self._beams = min(self._settings.beams or self._capacity.beams, self._capacity.beams, job.shape.vocab_size)
        self._short = replace(greedy, prompts=greedy.prompts[:_PROMPTS], window=self._settings.runtime.attention_window)
        # An engine's kernels can go wrong in ways that a checkpoint's files cannot.
        self._by_default = job.spec.is_engine and job.spec.model.config is None

    def tasks(self) -> Iterator[Planned]:
        """Those with beams come last, because an engine is loaded again for them."""
        settings, damage = self._settings, list(filter(None, map(self._adapter_problem, self._serving.adapters)))
        if self._by_default or settings.runtime.kv_cache_reuse:
            yield REPEATED, [replace(self._short, scored_positions=1)] * 2
        if (long := settings.long_prompts or (LongPrompts() if self._by_default else None)) and long.count:
            yield LONG, self._long(long)
        if self._serving.adapters:
            yield ALONE, without_problems(ALONE, damage) if damage else self._alone()
            yield MIXED, not_run(MIXED, "an adapter cannot be read") if damage else self._mixed()
        if sampling := settings.sampling or (Sampling() if self._by_default else None):
            yield SAMPLING, self._sampled(sampling, adapters=0 if damage else len(self._serving.adapters))
        if settings.rouge:
            yield ROUGE, self._summaries(settings.rouge)
        if self._beams > 1:
            yield BEAMS, [replace(self._short, scored_positions=1, beams=self._beams)]
        elif (settings.beams or self._job.spec.limits.max_beam_width) > 1 and settings.beams != 1:
            yield BEAMS, not_run(BEAMS, "this engine runs with one beam")

    def _long(self, long: LongPrompts) -> list[Request]:
        """The length that was asked for, or the limit, comes before the number of new tokens."""
        room = self._capacity.sequence
        length = min(long.tokens or self._capacity.fit(self._short.new_tokens)[0], self._capacity.prompt, room - 1)
        prompts = [self._text.running_text(7 * number, max(length, 1)) for number in range(long.count)]
        return [replace(self._short, prompts=prompts, new_tokens=max(min(self._short.new_tokens, room - length), 1))]

    def _alone(self) -> list[Request]:
        count = len(self._short.prompts)
        return [replace(self._short, adapters=[position] * count) for position in range(len(self._serving.adapters))]

    def _mixed(self) -> list[Request] | Check:
        """Neighbours in the batch differ in adapter, and one in each round has none."""
        if self._job.spec.is_engine and self._capacity.batch == 1:
            return not_run(MIXED, "the engine takes one request at a time")
        adapters = [*range(len(self._serving.adapters)), None]
        prompts = [prompt for prompt in self._short.prompts for _ in adapters]
        return [replace(self._short, prompts=prompts, adapters=adapters * len(self._short.prompts))]

    def _sampled(self, sampling: Sampling, adapters: int) -> list[Request] | Check:
        if self._job.spec.speculative and self._job.spec.is_engine:
            return not_run(SAMPLING, "lookahead decodes greedily")
        through = [index % adapters for index in range(len(self._short.prompts))] if adapters else []
        return [replace(self._short, scored_positions=1, sampling=sampling, adapters=through)]

    def _summaries(self, rouge: Rouge) -> list[Request] | Check:
        rows = summarized_rows(rouge, self._text)
        if rouge.against == "summaries" and not (rows and self._text.has_tokenizer):
            return without_problems(ROUGE, ["the source has no tokenizer" if rows else "no row has a summary"])
        longest, new_tokens = self._capacity.fit(rouge.new_tokens)
        length = min(rouge.prompt_tokens or _ARTICLE_TOKENS, longest)
        prompts = [self._text.to_summarize(row, length, filled=bool(rouge.prompt_tokens)) for row in rows]
        return [Request(prompts, new_tokens, beams=self._beams, window=self._short.window)]

    def _adapter_problem(self, folder: Path) -> str | None:
        where = f"lora/{folder.name}"
        try:
            adapter = read_adapter(where, json.loads((folder / CONFIG_NAME).read_bytes()), self._job.shape)
            check_adapter(folder, adapter, self._job.shape)
        except BuildError as error:
            return str(error)
        except (OSError, ValueError):
            return f"{where} lacks a readable {CONFIG_NAME} or {WEIGHTS_NAME}"
        return None
