"""What the accuracy benchmark records, and how that stands against its targets."""

import math
import statistics
from collections.abc import Iterator, Mapping

from pydantic import Field

from benchmarks.accuracy_cases import (
    AUTO,
    AUTO_BITS,
    AUTO_TIME,
    BUDGET_SHARE,
    CASES,
    NVFP4,
    NVFP4_SHARE,
    PLAIN,
    Model,
    is_peers,
)
from benchmarks.figures import Figures, Report, Spread, Target

HEADER = ("Model", "Quantized by", "KL divergence", "Standard error", "Median row", "Bits a weight", "CPU seconds")
_NAMES = {PLAIN: "nvfp4, `algorithm: max`"}


class Scored(Figures):
    # The mean KL divergence from the source in each scored row, and the row's length.
    row_kl: list[float]
    row_tokens: list[int]
    # Of the processor, over all processes: other work on the machine changes them less than it does the clock's.
    cpu_seconds: float
    bits_per_weight: float | None = None
    # The mixtures that auto tried.
    trials: list[dict[str, object]] = Field(default_factory=list)

    @property
    def kl(self) -> float:
        return sum(kl * tokens for kl, tokens in zip(self.row_kl, self.row_tokens, strict=True)) / sum(self.row_tokens)

    @property
    def standard_error(self) -> float:
        rows, mean = len(self.row_kl), self.kl
        squares = sum(((kl - mean) * tokens) ** 2 for kl, tokens in zip(self.row_kl, self.row_tokens, strict=True))
        return math.sqrt(squares * rows / (rows - 1)) / sum(self.row_tokens)


Results = Mapping[Model, Mapping[str, Scored]]


def report_of(results: Results) -> Report:
    ordered = {
        model: {case: results[model][case] for case in CASES[model] if case in results[model]}
        for model in Model
        if model in results
    }
    details = {
        model.value: {case: each.model_dump(exclude_defaults=True) for case, each in cases.items()}
        for model, cases in ordered.items()
    }
    targets = [target for model, cases in ordered.items() for target in _targets(model, cases)]
    return Report(benchmark="accuracy", settings={}, results=[], targets=targets, details=details)


def results_of(report: Report) -> dict[Model, dict[str, Scored]]:
    return {
        Model(model): {case: Scored.model_validate(each) for case, each in cases.items()}
        for model, cases in report.details.items()
    }


def rows_of(report: Report) -> Iterator[list[str]]:
    for model, cases in results_of(report).items():
        for case, each in cases.items():
            name = f"llm-compressor: {case.replace('/', ', ')}" if is_peers(case) else _NAMES.get(case, case)
            bits = f"{each.bits_per_weight:.2f}" if each.bits_per_weight else ""
            figures = (each.kl, each.standard_error, statistics.median(each.row_kl))
            yield [model, name, *(f"{figure:.3f}" for figure in figures), bits, f"{each.cpu_seconds:.0f}"]


def _targets(model: Model, cases: Mapping[str, Scored]) -> Iterator[Target]:
    def ratio(name: str, value: float, limit: float) -> Target:
        return Target(name=f"{model}, {name}", measured=Spread.of([value]), limit=limit, unit="x")

    if NVFP4 in cases and PLAIN in cases:
        yield ratio("nvfp4's KL beside plain rounding's", cases[NVFP4].kl / cases[PLAIN].kl, NVFP4_SHARE)
    for case in (each for each in cases if each not in (PLAIN, AUTO) and not is_peers(each)):
        kind = NVFP4 if case == NVFP4 else "int4"
        if peers := [each.kl for name, each in cases.items() if name.startswith(f"{kind}/")]:
            yield ratio(f"{case}'s KL beside llm-compressor's best", cases[case].kl / min(peers), 1)
    if (auto := cases.get(AUTO)) and auto.bits_per_weight and PLAIN in cases:
        yield ratio("auto's KL beside plain rounding's", auto.kl / cases[PLAIN].kl, BUDGET_SHARE)
        yield Target(
            name=f"{model}, auto's size", measured=Spread.of([auto.bits_per_weight]), limit=AUTO_BITS, unit="bits"
        )
        if NVFP4 in cases:
            yield ratio("auto's time beside nvfp4's", auto.cpu_seconds / cases[NVFP4].cpu_seconds, AUTO_TIME)
