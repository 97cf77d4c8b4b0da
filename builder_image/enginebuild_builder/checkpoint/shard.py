"""Writes one rank file."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.blocks import read_blocks
from enginebuild_builder.checkpoint.header import StoredTensor, encode_header
from enginebuild_builder.checkpoint.rank_layout import TensorPlan
from enginebuild_builder.checkpoint.rotary_table import RotaryPlan
from enginebuild_builder.system.hashed_file import write_hashed


def shard_name(shard: int) -> str:
    return f"rank{shard}.safetensors"


def write_shard(
    path: Path,
    plans: Sequence[RotaryPlan | TensorPlan],
    source: Mapping[str, StoredTensor],
    dtype: Dtype,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> FileEntry:
    """`progress` is told the bytes done and in all, after each tensor."""
    target = np.dtype(dtype)
    entries = [(plan.name, plan.dtype if isinstance(plan, RotaryPlan) else target, plan.shape) for plan in plans]
    total = sum(math.prod(shape) * kind.itemsize for _, kind, shape in entries)

    def blocks() -> Iterator[memoryview]:
        yield memoryview(encode_header(entries))
        done = 0
        for plan in plans:
            for block in read_blocks(plan, source, target):
                done += block.nbytes
                yield block.reshape(-1).view(np.uint8).data
            progress(done, total)

    return write_hashed(path, blocks(), total)
