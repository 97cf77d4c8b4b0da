"""How far a good build's output may be from the source's."""

import math
from typing import NamedTuple

from enginebuild_api.formats import FORMATS, Loss
from enginebuild_api.resources.spec import EngineBuildSpec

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


def tolerances_of(spec: EngineBuildSpec) -> Tolerances:
    """The spec's own, and otherwise the formats'."""
    weights, cache, given = _loss(spec), spec.quantization.kv_scheme.loss, spec.validation
    divergence = min(weights.kl_divergence + cache.kl_divergence, MAX_KL_DIVERGENCE)
    return Tolerances(
        _given_or(given.max_kl_divergence, divergence),
        _given_or(given.min_top1_agreement, (1 - weights.changed) * (1 - cache.changed)),
        # On the source's own text the logarithm of the ratio would equal the divergence. Other text adds noise.
        _given_or(given.max_perplexity_ratio, min(math.exp(divergence + 0.05), MAX_PERPLEXITY_RATIO)),
        max(weights.near_tie, cache.near_tie),
    )


class VectorTolerances(NamedTuple):
    max_score_error: float
    min_cosine_similarity: float
    min_rank_agreement: float


def vector_tolerances(spec: EngineBuildSpec) -> VectorTolerances:
    """They follow the formats' losses on logits. A divergence, like 1 - cosine, grows with the error's square."""
    weights, cache, given = _loss(spec), spec.quantization.kv_scheme.loss, spec.validation
    divergence = min(weights.kl_divergence + cache.kl_divergence, MAX_KL_DIVERGENCE)
    return VectorTolerances(
        _given_or(given.max_score_error, math.sqrt(divergence)),
        _given_or(given.min_cosine_similarity, 1 - divergence / 10, digits=3),
        _given_or(given.min_rank_agreement, 1 - (weights.changed + cache.changed) / 4),
    )


def _loss(spec: EngineBuildSpec) -> Loss:
    """Of the coarsest format that the build may have."""
    schemes = (
        [each for each in FORMATS.values() if each.mixable] if spec.quantization.is_auto else spec.quantization.schemes
    )
    return max(each.loss for each in schemes)


def _given_or(given: float | None, default: float, digits: int = 2) -> float:
    return round(default, digits) if given is None else given
