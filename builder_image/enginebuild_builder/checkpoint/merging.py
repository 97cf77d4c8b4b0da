"""Adds an adapter's update to a weight, a block of rows at a time and in float32."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MERGED
from enginebuild_builder.checkpoint.adapter_file import Update
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, StoredTensor

Blocks = Iterator[NDArray[Any]]


def merged_rows(name: str, read: Callable[[range], Blocks], rows: range, update: Update, transposed: bool) -> Blocks:
    """`read` gives any rows of the weight. A `transposed` one has a column for each output."""
    down, up = read_floats(update.down), read_floats(update.up)
    left, right = (down.T, up.T) if transposed else (up, down)

    def summed(span: range) -> Iterator[tuple[slice, NDArray[Any]]]:
        start = span.start
        for block in read(span):
            place = slice(start, start := start + len(block))
            total = left[place] @ right
            total *= update.scale
            total += block.astype(np.float32, copy=False)
            yield place, total

    if update.magnitudes is None:
        yield from (total for _, total in summed(rows))
        return
    magnitudes = read_floats(update.magnitudes)
    if transposed:
        factors = _factors(name, magnitudes, sum(_squares(total, 0) for _, total in summed(range(len(left)))))
        yield from (total * factors for _, total in summed(rows))
    else:
        for place, total in summed(rows):
            yield total * _factors(name, magnitudes[place], _squares(total, 1))[:, None]


def read_floats(tensor: StoredTensor) -> NDArray[np.float32]:
    dtype = FLOAT_TYPES[tensor.dtype]
    values = np.fromfile(tensor.path, dtype, tensor.size // dtype.itemsize, offset=tensor.offset)
    return values.astype(np.float32, copy=False).reshape(tensor.shape)


def _squares(values: NDArray[Any], axis: int) -> Any:
    return np.square(values).sum(axis, dtype=np.float64)


def _factors(name: str, magnitudes: NDArray[Any], squares: Any) -> Any:
    """DoRA keeps the direction of each output's weights, and sets their length."""
    if not squares.all():
        message = f"DoRA divides by the length of each output's weights, and one in {name} is 0."
        raise BuildError(Reason.ADAPTER_MISMATCH, MERGED, message, "Train the adapter without that module.")
    return (magnitudes / np.sqrt(squares)).astype(np.float32)
