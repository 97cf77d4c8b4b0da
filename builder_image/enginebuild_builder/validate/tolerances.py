"""How far a good build's output may be from the source's, by format. docs/validation.md has the evidence."""

import math
from typing import NamedTuple

from enginebuild_api.spec import EngineBuildSpec
from enginebuild_api.spec.quantization import Format, KvCacheFormat


class Tolerances(NamedTuple):
    max_kl_divergence: float
    min_top1_agreement: float
    max_perplexity_ratio: float


# The KL divergence that a format may add, and the share of best tokens that it may change.
_WEIGHTS: dict[Format, tuple[float, float]] = {
    "none": (0.01, 0.05),
    "int8_wo": (0.03, 0.15),
    "fp8": (0.15, 0.3),
    "int8_sq": (0.4, 0.4),
    "int4_awq": (0.7, 0.6),
    "w4a8_awq": (0.7, 0.6),
    "int4_wo": (1.0, 0.65),
    "nvfp4": (1.0, 0.65),
}
_CACHE: dict[KvCacheFormat, tuple[float, float]] = {"none": (0, 0), "fp8": (0.05, 0.1), "int8": (0.05, 0.1)}


def tolerances_of(spec: EngineBuildSpec) -> Tolerances:
    """The spec's own, and otherwise the formats'."""
    weights, cache = _WEIGHTS[spec.quantization.format], _CACHE[spec.quantization.kv_cache]
    divergence = weights[0] + cache[0]
    # On the source's own text the logarithm of the ratio would equal the divergence. Other text adds noise.
    defaults = Tolerances(divergence, (1 - weights[1]) * (1 - cache[1]), math.exp(divergence + 0.05))
    given = {name: getattr(spec.validation, name) for name in Tolerances._fields}
    return Tolerances(*(round(getattr(defaults, name), 2) if value is None else value for name, value in given.items()))
