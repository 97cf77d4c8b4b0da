"""TensorRT-LLM's tables of rotary position embeddings, which have a row for each of max_position_embeddings."""

import math

from enginebuild_api.models.shape import ModelShape

# Its attention without the plugin reads this tensor. Unless a rank file holds it, it has this base and no scaling.
TABLE = "embed_positions"
DEFAULT_BASE = 10000.0
# The most elements of a TensorRT tensor.
MAX_VOLUME = (1 << 31) - 1


def rope_type(shape: ModelShape) -> str:
    return str(shape.rope_scaling["rope_type"]) if shape.rope_scaling else "default"


def table_rows(shape: ModelShape) -> int:
    """max_position_embeddings in rank files. Past the table's end the attention plugin drops YaRN's gain."""
    if not shape.rope_scaling or rope_type(shape) != "yarn":
        return shape.max_positions
    scaled = shape.rope_scaling["original_max_position_embeddings"] * shape.rope_scaling["factor"]
    return max(shape.max_positions, math.ceil(min(scaled, MAX_VOLUME)))


def default_table_fits(base: float, kind: str) -> bool:
    """Dynamic scaling starts past the table's end, and for long rope the library makes true tables."""
    return kind in ("longrope", "su") or (base == DEFAULT_BASE and kind in ("default", "dynamic"))
