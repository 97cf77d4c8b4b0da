"""Reads a planned tensor from the source, a block of rows at a time."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.checkpoint.cast import cast
from enginebuild_builder.checkpoint.header import STORED_TYPES, StoredTensor, damaged
from enginebuild_builder.checkpoint.rank_layout import TensorPlan
from enginebuild_builder.checkpoint.rotary_table import RotaryPlan

# Large enough to hide the cost of a call, small enough to stay in the CPU's cache from reading to writing.
BLOCK_BYTES = 2 << 20


def read_blocks(
    plan: RotaryPlan | TensorPlan,
    source: Mapping[str, StoredTensor],
    dtype: np.dtype[Any],
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[NDArray[Any]]:
    """Contiguous arrays that, one below the other, are the planned tensor. Weights are cast to `dtype`."""
    if isinstance(plan, RotaryPlan):
        yield from plan.blocks(block_bytes)
        return
    for part in plan.parts:
        for rows in _read_rows(source[part.source], part.rows, block_bytes):
            try:
                yield cast(rows if plan.columns is None else rows[:, plan.columns.start : plan.columns.stop], dtype)
            except OverflowError as error:
                wider = "bfloat16" if dtype == np.float16 else "float32"
                message = f"{part.source} holds {error}."
                raise BuildError(Reason.INVALID_SPEC, "spec.dtype", message, f"Set spec.dtype to {wider}.") from None
    if plan.padding:
        yield np.zeros((plan.padding, *plan.shape[1:]), dtype)


def _read_rows(tensor: StoredTensor, rows: range, block_bytes: int) -> Iterator[NDArray[Any]]:
    """Whole rows even where only some columns are wanted: a read for each row costs more than the bytes it skips."""
    dtype = STORED_TYPES[tensor.dtype]
    row_bytes = math.prod(tensor.shape[1:]) * dtype.itemsize
    step = max(block_bytes // row_bytes, 1)
    with tensor.path.open("rb") as file:
        file.seek(tensor.offset + rows.start * row_bytes)
        for first in rows[::step]:
            block = np.empty(min(step, rows.stop - first) * row_bytes, np.uint8)
            if file.readinto(block.data) != block.size:
                raise damaged(tensor.path, "was truncated while it was being converted")
            yield block.view(dtype).reshape(-1, *tensor.shape[1:])
