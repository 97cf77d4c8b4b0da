"""For `format: auto`: what loss to aim at, given how the mixtures so far did in validation."""

import math
from collections.abc import Sequence

from enginebuild_api.protocol.checks import (
    CONFIG,
    FILES,
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    KL,
    PERPLEXITY,
    SCALES,
    TOKENIZER,
    WEIGHTS,
)
from enginebuild_api.protocol.choices import Estimate, Trial
from enginebuild_api.resources.results import Check, ValidationResult
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.validate.tolerances import tolerances_of

# After each failed trial: how much of the loss that would just have passed is aimed at next. The last mixture is the
# one that loses least.
_MARGINS = (0.95, 0.85, 0.6, 0.0)
# These find faults, which no wider format mends.
_STRUCTURAL = (CONFIG, FILES, TOKENIZER, WEIGHTS, SCALES)
# By how much a check is taken to have failed where its figure is no loss.
_UNKNOWN_EXCESS = 2.0


def first_target(spec: EngineBuildSpec) -> float:
    """On text that the source predicts well, the logarithm of the perplexity ratio is about the divergence."""
    bounds = tolerances_of(spec)
    return min(bounds.max_kl_divergence, math.log(max(bounds.max_perplexity_ratio, 1)))


def next_target(trials: Sequence[Trial], validation: ValidationResult) -> float | None:
    """After the last trial has failed `validation`. None where another would be of no use."""
    failed, loss = [check for check in validation.checks if check.result == "Failed"], trials[-1].estimate.kl_divergence
    if len(trials) > len(_MARGINS) or not loss or not failed or any(check.name in _STRUCTURAL for check in failed):
        return None
    return loss / max(1, *map(_excess, failed)) * _MARGINS[len(trials) - 1]


def trial_of(estimate: Estimate, validation: ValidationResult) -> Trial:
    def worst(*names: str) -> float | None:
        values = [check.value for check in validation.checks if check.name in names and check.result != "NotRun"]
        return None if None in values else max(filter(None, values), default=0.0 if values else None)

    return Trial(
        estimate=estimate,
        kl_divergence=worst(KL, GENERAL_KL),
        perplexity_ratio=worst(PERPLEXITY, GENERAL_PERPLEXITY),
        failed=[check.name for check in validation.checks if check.result == "Failed"],
    )


def closest(trials: Sequence[Trial]) -> str:
    best = min(
        trials, key=lambda each: (len(each.failed), math.inf if each.kl_divergence is None else each.kl_divergence)
    )
    figures = {"KL divergence": best.kl_divergence, "perplexity ratio": best.perplexity_ratio}
    found = [f"{name} {value:g}" for name, value in figures.items() if value is not None]
    said = ", ".join([f"{best.estimate.bits_per_weight:g} bits a weight", *found])
    return f"No mixture passed, of {len(trials)} tried. The closest had {said}."


def _excess(check: Check) -> float:
    """The loss that was found, as a multiple of what is allowed."""
    value, bound = check.value, check.threshold
    if value and bound and check.name in (KL, GENERAL_KL):
        return value / bound
    if value and bound and bound > 1 and check.name in (PERPLEXITY, GENERAL_PERPLEXITY):
        return math.log(value) / math.log(bound)
    return _UNKNOWN_EXCESS
