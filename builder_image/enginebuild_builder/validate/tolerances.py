"""How far a good build's output may be from the source's, by format. docs/validation.md has the evidence."""

import math
from typing import NamedTuple

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.quantization import Format, KvCacheFormat

# Rounding may swap tokens this close to the source's best, in standard deviations of that position's logits.
NEAR_TIE = 0.1
# The most quality that any format may lose, unless the spec allows more.
MAX_KL_DIVERGENCE, MAX_PERPLEXITY_RATIO = 0.25, 1.25
# Over a few dozen tokens the divergence scatters more than it does over those that the bounds were set for.
FEW_TOKENS_ALLOWANCE = 2


class Tolerances(NamedTuple):
    max_kl_divergence: float
    min_top1_agreement: float
    max_perplexity_ratio: float
    # For generated text. A model that is stuck on one token repeats a single disagreement many times.
    near_tie: float


class _Cost(NamedTuple):
    divergence: float
    # The share of best tokens that may change.
    changed: float
    near_tie: float


_WEIGHTS: dict[Format, _Cost] = {
    "none": _Cost(0.01, 0.05, NEAR_TIE),
    "int8_wo": _Cost(0.03, 0.15, 0.2),
    "fp8": _Cost(0.15, 0.3, 0.5),
    "int8_sq": _Cost(MAX_KL_DIVERGENCE, 0.5, 1.0),
    "int4_awq": _Cost(MAX_KL_DIVERGENCE, 0.6, 1.0),
    "w4a8_awq": _Cost(MAX_KL_DIVERGENCE, 0.6, 1.0),
    "int4_wo": _Cost(MAX_KL_DIVERGENCE, 0.7, 1.0),
    "nvfp4": _Cost(MAX_KL_DIVERGENCE, 0.65, 1.0),
}
_CACHE: dict[KvCacheFormat, _Cost] = {
    "none": _Cost(0, 0, 0),
    "fp8": _Cost(0.05, 0.1, 0.3),
    "int8": _Cost(0.05, 0.1, 0.3),
}


def tolerances_of(spec: EngineBuildSpec) -> Tolerances:
    """The spec's own, and otherwise the formats'."""
    weights, cache, given = _WEIGHTS[spec.quantization.format], _CACHE[spec.quantization.kv_cache], spec.validation
    divergence = min(weights.divergence + cache.divergence, MAX_KL_DIVERGENCE)
    return Tolerances(
        _given_or(given.max_kl_divergence, divergence),
        _given_or(given.min_top1_agreement, (1 - weights.changed) * (1 - cache.changed)),
        # On the source's own text the logarithm of the ratio would equal the divergence. Other text adds noise.
        _given_or(given.max_perplexity_ratio, min(math.exp(divergence + 0.05), MAX_PERPLEXITY_RATIO)),
        max(weights.near_tie, cache.near_tie),
    )


def _given_or(given: float | None, default: float) -> float:
    return round(default, 2) if given is None else given
