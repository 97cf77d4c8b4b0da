"""Writes the rank files of a native family. A weightless engine needs only config.json."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.contents import source_of
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.native_tensors import unused_tensors
from enginebuild_builder.checkpoint.rank_config import checkpoint_config, rotary_table
from enginebuild_builder.checkpoint.rank_layout import TensorPlan, plan_weights, shard_name
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import PendingTensor, write_tensors
from enginebuild_builder.system.files import fsync
from enginebuild_builder.system.progress import Reporter
from enginebuild_builder.system.write_back import write_hashed

PROGRESS_SECONDS = 1.0


def write_rank_files(job: Job, shards: Sequence[int], progress: Reporter) -> StageResult:
    folder, layout, files, warnings = Path(job.checkpoint_dir), job.spec.parallelism.layout, [], []
    if shards and not job.spec.weightless:
        # A volume can change after prepare has checked it.
        source = source_of(job, rank_files=True)
        for shard in shards:
            weights = (
                read_planned(plan, source, job.shape, job.dtype) for plan in plan_weights(job.shape, layout, shard)
            )
            path = folder / shard_name(shard)
            files.append(write_tensors(path, [rotary_table(job.shape), *weights], None, _paced(progress, path.name)))
        if 0 in shards and (unused := unused_tensors(source.stored, job.shape)):
            warnings.append(
                f"spec.model: config.json has no place for {len(unused)} of the tensors, such as {unused[0]}. "
                "They were left out."
            )
    if 0 in shards:
        config = checkpoint_config(job.shape, layout, job.dtype, job.spec.gpus_per_node)
        files.append(write_hashed(folder / CONFIG_NAME, [memoryview(f"{json.dumps(config, indent=2)}\n".encode())]))
    fsync(folder)
    return StageResult(files=files, warnings=warnings)


def read_planned(plan: TensorPlan, source: TensorSource, model: ModelShape, dtype: Dtype) -> PendingTensor:
    stored = np.dtype("float32" if plan.router else dtype)

    def blocks() -> Iterator[NDArray[Any]]:
        for part in plan.parts:
            for block in source.rows(model, part.source, part.rows, plan.columns, np.dtype(dtype)):
                yield block.astype(stored, copy=False)
        if plan.padding:
            yield np.zeros((plan.padding, *plan.shape[1:]), dtype)

    return PendingTensor(plan.name, stored, plan.shape, blocks())


def _paced(progress: Reporter, name: str) -> Callable[[int, int], None]:
    last = -math.inf

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            progress(f"Writing {name}", done, total, "bytes")

    return report
