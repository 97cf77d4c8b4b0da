"""The types that quantized values have. The builder has a codec for each."""

from typing import NamedTuple


class Numbers(NamedTuple):
    # As `kv_cache_quant_algo` spells it.
    name: str
    bits: int
    # The largest magnitude under a scale of 1.
    largest: float
    # The bits of the exponent and of the mantissa. None for integers.
    float_bits: tuple[int, int] | None = None


FP8 = Numbers("FP8", 8, 448.0, (4, 3))
INT8 = Numbers("INT8", 8, 127.0)
INT4 = Numbers("INT4", 4, 7.0)
# E2M1, which reaches 6, with an FP8 scale for each block.
NVFP4 = Numbers("NVFP4", 4, 6 * FP8.largest, (2, 1))
NVFP4_BLOCK = 16
