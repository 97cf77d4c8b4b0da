"""Casts between float types, rounding to nearest even as torch does."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

_MAGNITUDE_BITS = 0x7FFF
# numpy widens indices to 64 bits first. This many stay in the CPU's cache, which halves the time.
_LOOKUPS_AT_ONCE = 1 << 16


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A contiguous array of `dtype`. Raises OverflowError where a finite value would become infinite."""
    if values.dtype == dtype:
        return np.ascontiguousarray(values)
    if dtype == np.float32:
        return values.astype(dtype)
    result = _looked_up(values, dtype) if values.itemsize == 2 else _rounded(values, dtype)
    infinity = np.array(np.inf, dtype).view(np.uint16)
    if np.max(result.view(np.uint16) & _MAGNITUDE_BITS) >= infinity:
        with np.errstate(invalid="ignore"):
            lost = values[np.isinf(result) & np.isfinite(values)]
        if lost.size:
            largest = float(ml_dtypes.finfo(dtype).max)
            raise OverflowError(f"{float(lost[0]):g}, and the largest {dtype.name} is {largest:g}")
    return result


def _looked_up(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    table, patterns = _table(values.dtype, dtype), values.view(np.uint16).reshape(-1)
    result = np.empty(values.size, dtype)
    for start in range(0, values.size, _LOOKUPS_AT_ONCE):
        span = slice(start, start + _LOOKUPS_AT_ONCE)
        table.take(patterns[span], out=result[span], mode="wrap")
    return result.reshape(values.shape)


@cache
def _table(source: np.dtype[Any], target: np.dtype[Any]) -> NDArray[Any]:
    """The cast of every 16-bit pattern: looking one up is faster than numpy's float16 arithmetic."""
    return _rounded(np.arange(1 << 16, dtype=np.uint16).view(source), target)


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return values.astype(np.float32, copy=False).astype(dtype)
