"""The names of the checks. Turns figures into checks, and checks into a result."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from enginebuild_api.resources.results import Check, ValidationResult

CONFIG, FILES, WEIGHTS, KL, TOP1, GREEDY = "config", "files", "weights", "logits-kl", "logits-top1", "greedy-text"
SCALES, PERPLEXITY, TOKENIZER, OVERFLOW = "scales", "perplexity", "tokenizer", "overflow"
GENERAL_KL, GENERAL_PERPLEXITY = "general-kl", "general-perplexity"
OWN_PERPLEXITY, REFRESH_PERPLEXITY = "own-perplexity", "refresh-perplexity"
ROUTING, IMAGES = "routing", "image-kl"
# For a model that gives scores or embeddings in place of text.
SCORES, COSINE, RANKING = "scores", "cosine-similarity", "ranking"
# For random weights, the form of the output is all that there is to check.
SHAPE, FINITE = "output-shape", "logits-finite"
DEGENERATE, REPEATED, LONG, ROUGE = "degenerate-text", "repeated-prompt", "long-prompts", "rouge1"
SAMPLING, BEAMS, ALONE, MIXED = "sampling", "beams", "adapters-alone", "adapters-mixed"
CHOICE_ACCURACY, EXACT_ACCURACY = "accuracy-choice", "accuracy-exact"
# Every result lists these. Other checks are listed where they apply.
ALL_CHECKS = (CONFIG, FILES, WEIGHTS, KL, TOP1, GREEDY)
_ORDER = (
    *(CONFIG, FILES, TOKENIZER, WEIGHTS, SCALES, OVERFLOW),
    *(KL, TOP1, PERPLEXITY, GENERAL_KL, GENERAL_PERPLEXITY, OWN_PERPLEXITY, ROUTING, IMAGES, GREEDY),
)
_SEVERITY = ("Failed", "Passed", "NotRun")
_OUTPUT_CHECKS = (KL, TOP1, GREEDY, SHAPE, SCORES, COSINE)
_DETAIL_LENGTH = 160


def at_most(name: str, figure: str, value: float, threshold: float, detail: str = "") -> Check:
    return _check(name, figure, value, threshold, value <= threshold, "at most", detail)


def at_least(name: str, figure: str, value: float, threshold: float, detail: str = "") -> Check:
    return _check(name, figure, value, threshold, value >= threshold, "at least", detail)


def with_error(check: Check, standard_error: float | None) -> Check:
    if check.value is None or standard_error is None or not math.isfinite(standard_error):
        return check
    return check.replace(standard_error=float(f"{standard_error:.2g}"))


def without_problems(name: str, problems: Sequence[str]) -> Check:
    return at_most(name, "problem count", len(problems), 0, "; ".join(problems))


def not_run(name: str, why: str) -> Check:
    return Check(name=name, result="NotRun", message=why)


def noted(checks: Sequence[Check], note: str, only: Sequence[str] | None = None) -> list[Check]:
    """Adds to the message of each check that ran."""
    return [
        check.replace(message="; ".join(filter(None, (check.message, note))) or None)
        if (only is None or check.name in only) and check.result != "NotRun"
        else check
        for check in checks
    ]


def worst(checks: Iterable[Check]) -> Check:
    """The first that failed, or else the first that ran."""
    return min(checks, key=lambda check: _SEVERITY.index(check.result))


def conclude(runtime: Literal["tensorrt-llm", "reference"], checks: Sequence[Check]) -> ValidationResult:
    """Passed takes a check of the model's output that ran, and no failure. A check may have several parts."""
    checks = [*checks, *(not_run(name, "the artifact cannot be run") for name in ALL_CHECKS)]
    found = {check.name: worst(part for part in checks if part.name == check.name) for check in checks}
    listed = [found[name] for name in dict.fromkeys([*_ORDER, *found]) if name in found]
    output_checked = any(check.name in _OUTPUT_CHECKS and check.result == "Passed" for check in listed)
    passed = output_checked and all(check.result != "Failed" for check in listed)
    return ValidationResult(result="Passed" if passed else "Failed", runtime=runtime, checks=listed)


def _check(name: str, figure: str, value: float, threshold: float, holds: bool, bound: str, detail: str) -> Check:
    finite = math.isfinite(value)
    passed = finite and holds
    if len(detail) > _DETAIL_LENGTH:
        detail = detail[:_DETAIL_LENGTH] + "..."
    failure = f"{figure} {f'{value:.4g}' if finite else 'not finite'}, must be {bound} {threshold:g}"
    return Check(
        name=name,
        result="Passed" if passed else "Failed",
        value=float(f"{value:.4g}") if finite else None,
        threshold=threshold,
        message=(detail or None) if passed else ": ".join(filter(None, (failure, detail))),
    )
