"""The rotary table of a rank file: for each position, the sines and then the cosines of its angles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.models.rotary import TABLE, frequencies, rope_type, table_rows, yarn_gain
from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.checkpoint.source import BLOCK_BYTES
from enginebuild_builder.checkpoint.writer import PendingTensor


def rotary_table(model: ModelShape) -> PendingTensor:
    """Angles are float32 products, as in transformers."""
    dtype, rows = np.dtype(np.float32), table_rows(model)
    # Preflight has refused the settings under which this is not transformers' gain.
    gain = yarn_gain(model.rope_scaling or {}) if rope_type(model) == "yarn" else 1.0

    def blocks() -> Iterator[NDArray[Any]]:
        step, turns = max(BLOCK_BYTES // (model.head_size * dtype.itemsize), 1), np.array(frequencies(model), dtype)
        for first in range(0, rows, step):
            angles = np.outer(np.arange(first, min(first + step, rows)).astype(dtype), turns)
            yield np.concatenate([np.sin(angles), np.cos(angles)], axis=1) * np.float32(gain)

    return PendingTensor(TABLE, dtype, (1, rows, model.head_size), blocks())
