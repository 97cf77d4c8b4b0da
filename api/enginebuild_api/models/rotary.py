"""TensorRT-LLM's tables of rotary position embeddings, which have a row for each of max_position_embeddings."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from enginebuild_api.models.shape import ModelShape

# The kinds of rope scaling that TensorRT-LLM applies to the native families, and the numbers that each needs.
ROPE_NUMBERS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    "yarn": ("factor", "original_max_position_embeddings"),
}

# Its attention without the plugin reads this tensor. Unless a rank file holds it, it has this base and no scaling.
TABLE = "embed_positions"
DEFAULT_BASE = 10000.0
# The most elements of a TensorRT tensor.
MAX_VOLUME = (1 << 31) - 1


def rope_type(shape: "ModelShape") -> str:
    return str(shape.rope_scaling["rope_type"]) if shape.rope_scaling else "default"


def table_rows(shape: "ModelShape") -> int:
    """max_position_embeddings in rank files. Past the table's end the attention plugin drops YaRN's gain."""
    if not shape.rope_scaling or rope_type(shape) != "yarn":
        return shape.max_positions
    scaled = shape.rope_scaling["original_max_position_embeddings"] * shape.rope_scaling["factor"]
    return max(shape.max_positions, math.ceil(min(scaled, MAX_VOLUME)))


def default_table_fits(base: float, kind: str) -> bool:
    """Dynamic scaling starts past the table's end, and for long rope the library makes true tables."""
    return kind in ("longrope", "su") or (base == DEFAULT_BASE and kind in ("default", "dynamic"))


def frequencies(shape: "ModelShape") -> list[float]:
    """Of each pair of a head's values. Dynamic scaling starts only past the table's end."""
    plain = [shape.rope_base ** (-2 * pair / shape.head_size) for pair in range(shape.head_size // 2)]
    if not shape.rope_scaling or rope_type(shape) == "dynamic":
        return plain
    shares = (_scaled_share(shape, shape.rope_scaling, pair, each) for pair, each in enumerate(plain))
    return [
        each * (1 - share + share / shape.rope_scaling["factor"]) for each, share in zip(plain, shares, strict=True)
    ]


def yarn_gain(scaling: Mapping[str, Any]) -> float:
    """As TensorRT-LLM applies it."""
    growth = 0.1 * math.log(max(scaling["factor"], 1))
    return float((1 + growth * scaling.get("mscale", 1)) / (1 + growth * scaling.get("mscale_all_dim", 0)))


def _scaled_share(shape: "ModelShape", scaling: Mapping[str, Any], pair: int, frequency: float) -> float:
    """How far a pair goes from its own frequency to the one divided by the factor."""
    if rope_type(shape) == "linear":
        return 1.0
    trained = scaling["original_max_position_embeddings"]
    if rope_type(shape) == "llama3":
        at, start, end = -trained * frequency / math.tau, -scaling["high_freq_factor"], -scaling["low_freq_factor"]
    else:
        turns = scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1
        fast, slow = (shape.head_size / 2 * math.log(trained / (each * math.tau), shape.rope_base) for each in turns)
        at, start, end = pair, max(math.floor(fast), 0), min(math.ceil(slow), shape.head_size - 1)
    return float(min(max((at - start) / (end - start or 0.001), 0), 1))
