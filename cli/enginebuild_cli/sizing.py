"""Chooses the fewest GPUs, and on those the most precise format, that are estimated to meet latency targets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from enginebuild_api.formats import FORMATS
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import check_all, run_rules
from enginebuild_api.preflight.findings import errors_in
from enginebuild_api.preflight.fitting import fitted
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.results import Progress
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_cli.display import progress_display
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, require_extra
from enginebuild_cli.estimator import MODES, Estimate, Load, NoEstimateError, estimator, system_of
from enginebuild_cli.serving.splitting import block_of, served_layout, split_problem, stored_block

_FORMATS = ("none", "fp8", "nvfp4")
_GPU_COUNTS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Targets:
    # In milliseconds. Infinite where none was given.
    ttft: float
    tpot: float
    load: Load

    def share(self, estimate: Estimate) -> float:
        """At most 1 where both are met."""
        return max(estimate.ttft / self.ttft, estimate.tpot / self.tpot)


def read_targets(
    gpu: str | None, ttft: float | None, tpot: float | None, prompt: int | None, answer: int | None, at_once: int | None
) -> Targets | None:
    if ttft is None and tpot is None:
        if prompt or answer or at_once:
            raise UnreadableInputError("--input-tokens, --output-tokens and --concurrency: add --ttft or --tpot")
        return None
    for flag, value in (("--ttft", ttft), ("--tpot", tpot)):
        if value is not None and not 0 < value < math.inf:
            raise UnreadableInputError(f"{flag} {value:g}: give milliseconds, above 0")
    if not gpu:
        raise UnreadableInputError("--gpu: latency targets need the GPU that will serve the model")
    require_extra("estimates", "aiconfigurator")
    return Targets(ttft or math.inf, tpot or math.inf, Load(prompt or 1024, answer or 256, at_once or 8))


def proposed(
    asked: EngineBuildSpec, facts: Facts, config: Mapping[str, Any], targets: Targets, *, any_format: bool
) -> tuple[EngineBuildSpec, str]:
    """A spec that passes preflight, and the estimate in words."""
    product, load = asked.gpu.product or "", targets.load
    system, per_node = system_of(product)
    gpu = facts.gpu(product)
    runs = [name for name in _FORMATS if not gpu or gpu.sm >= FORMATS[name].min_sm]
    formats = runs if any_format else [asked.quantization.format]
    if formats[0] not in MODES:
        raise NegativeVerdictError(f"--format {formats[0]}: there are estimates only for {', '.join(MODES)}.")
    # The timings are of the PyTorch backend.
    output = asked.output if "output" in asked.model_fields_set else Output.PYTORCH_CHECKPOINT
    starts = [fitted(patched(asked, {"quantization": {"format": name}}), facts, [output]) for name in formats]
    _require_room(starts[0], facts, load)
    candidates = list(_candidates(starts, facts, config, per_node))
    if not candidates:
        refusal = "".join(f" {error}" for error in errors_in(check_all(starts[0], facts))[:1])
        raise NegativeVerdictError(f"no layout on up to {per_node} x {product} passes preflight.{refusal}")
    missed: list[tuple[EngineBuildSpec, Estimate]] = []
    lacking: list[str] = []
    with estimator(config, system, load) as estimate, progress_display() as show:
        for spec in candidates:
            show(Progress(stage="estimate", message=_words(spec)))
            try:
                found = estimate(spec)
            except NoEstimateError as error:
                lacking.append(f"{_words(spec)}: {error}.")
                continue
            if found and targets.share(found) <= 1:
                return spec, _explained(spec, found, load, lacking)
            missed += [(spec, found)] if found else []
    if len(lacking) == len(candidates):
        raise NegativeVerdictError(
            f"aiconfigurator has no estimate for {facts.shape.architecture} on {product}. {lacking[0]} "
            "Without --ttft and --tpot, init sizes by memory."
        )
    outcome = "The weights and the KV cache fit in none that has an estimate."
    if missed:
        spec, found = min(missed, key=lambda each: targets.share(each[1]))
        outcome = f"The closest is {_words(spec)}, with {_times(found)}."
    raise NegativeVerdictError(
        f"no layout on up to {per_node} x {product} is estimated to meet the targets {_under(load)}. {outcome} "
        "Relax a target, lower --concurrency and add replicas, or name another --gpu."
    )


def _require_room(spec: EngineBuildSpec, facts: Facts, load: Load) -> None:
    most = spec.limits.explicit(facts.shape.max_positions).max_seq_len if spec.is_engine else facts.shape.max_positions
    if (tokens := load.input_tokens + load.output_tokens) > most:
        bound = "--max-seq-len is" if spec.is_engine else "the model takes"
        raise UnreadableInputError(f"--input-tokens and --output-tokens: they add up to {tokens}, and {bound} {most}")
    if spec.is_engine and load.concurrency > spec.limits.max_batch_size:
        raise UnreadableInputError(f"--concurrency {load.concurrency}: raise --max-batch-size to that")


def _candidates(
    starts: Sequence[EngineBuildSpec], facts: Facts, config: Mapping[str, Any], per_node: int
) -> Iterator[EngineBuildSpec]:
    """Split as `export` serves them: on one node, and with no pipeline, which would not shorten a request."""
    for count in (count for count in _GPU_COUNTS if count <= per_node):
        for start in starts:
            name = start.quantization.format
            block = stored_block(config) if name == "none" else block_of(FORMATS[name])
            layout = served_layout(facts.shape, block, count, 1)
            split = {"tensor": count, "pipeline": 1, "moeExpert": count if layout.moe_expert > 1 else None}
            spec = patched(start, {"parallelism": split})
            if not (split_problem(facts.shape, block, layout) or errors_in(run_rules(spec, facts))):
                yield spec


def _explained(spec: EngineBuildSpec, estimate: Estimate, load: Load, lacking: Sequence[str]) -> str:
    sentences = [
        f"{_words(spec)} has the fewest GPUs that are estimated to meet the targets:",
        f"{_times(estimate)}, {_under(load)}.",
        f"These are estimates by {estimate.source}, not measurements.",
    ]
    if spec.has_rank_files:
        sentences.append("They are for the PyTorch backend, and an engine's times will differ.")
    if lacking:
        sentences.append(f"It has none for {lacking[0]}")
    return " ".join(sentences)


def _words(spec: EngineBuildSpec) -> str:
    return f"{spec.parallelism.layout} with format {spec.quantization.format}"


def _times(estimate: Estimate) -> str:
    return f"{estimate.ttft:.0f} ms to the first token and {estimate.tpot:.1f} ms for each later one"


def _under(load: Load) -> str:
    return f"for {load.concurrency} requests at once of {load.input_tokens} tokens in and {load.output_tokens} out"
