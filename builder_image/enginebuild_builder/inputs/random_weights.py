"""Writes seeded random weights on every core, in memory that does not grow with the model."""

import math
import shutil
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.checkpoint.writer import PendingTensor, write_in_parallel
from enginebuild_builder.system.files import fsync
from enginebuild_builder.system.machine import usable_cores
from enginebuild_builder.system.progress import ByteCounter, Show

# Part of the source's digest. Raise the revision when the same seed gives other weights.
RECIPE = {"revision": 1, "seed": 0}

_LEVELS = 1 << 16
_BLOCK_VALUES = 1 << 17


def write_random_weights(path: Path, shape: ModelShape, dtype: Dtype, show: Show) -> None:
    """The file appears only once it is whole."""
    target, part = np.dtype(dtype), path.with_name(f".{path.name}.part")

    def blocks(name: str, size: tuple[int, ...]) -> Iterator[NDArray[Any]]:
        levels, count = _levels(*_distribution(name, size, shape), target), math.prod(size)
        # numpy keeps a bit generator's raw stream the same in every release, which it does not do for distributions.
        bits = np.random.PCG64([RECIPE["seed"], zlib.crc32(name.encode())])
        for start in range(0, count, _BLOCK_VALUES):
            length = min(_BLOCK_VALUES, count - start)
            yield levels.take(bits.random_raw(-(-length // 4)).view(np.uint16)[:length], mode="wrap")
            counter.add(length * target.itemsize)

    tensors = [PendingTensor(name, target, size, blocks(name, size)) for name, size in expected_tensors(shape).items()]
    part.unlink(missing_ok=True)
    if (total := sum(tensor.size for tensor in tensors)) > (free := shutil.disk_usage(path.parent).free):
        message = f"the random weights take {total:,} bytes, and {free:,} are free."
        raise BuildError(Reason.STORAGE_FULL, "spec.workspace", message, "Make room.")
    counter = ByteCounter(show, "prepare", "Writing random weights", total)
    try:
        write_in_parallel(part, tensors, usable_cores())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
    fsync(path.parent)


def _distribution(name: str, size: tuple[int, ...], shape: ModelShape) -> tuple[float, float]:
    """Mean and deviation. They keep activations near 1 at any depth, so that nothing overflows in float16."""
    if len(size) == 1:
        return (0.0 if name.endswith(".bias") else 1.0), 0.02
    module = name.split(".")[-2]
    if "embed" in module and not shape.tied_embeddings:
        return 0.0, 1.0
    adds_to_residual = module in ("o_proj", "down_proj", "wo", "w2")
    return 0.0, (size[1] * (2 * shape.layers if adds_to_residual else 1)) ** -0.5


@cache
def _levels(mean: float, deviation: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Equally likely values of a normal distribution, as bit patterns. Looking one up is quicker than drawing it."""
    return (mean + deviation * _standard_levels()).astype(np.float32).astype(dtype).view(f"u{dtype.itemsize}")


@cache
def _standard_levels() -> NDArray[np.float64]:
    normal = NormalDist()
    return np.array([normal.inv_cdf((level + 0.5) / _LEVELS) for level in range(_LEVELS)])
