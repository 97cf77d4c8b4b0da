"""The convert stage: each shard is written by one rank. A weightless engine needs only config.json."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path

from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, check_tensors, stored_tensors, unused_tensors
from enginebuild_builder.checkpoint.rank_config import checkpoint_config, rank_mapping
from enginebuild_builder.checkpoint.rank_layout import plan_shard
from enginebuild_builder.checkpoint.shard import shard_name, write_shard
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.system.files import fsync
from enginebuild_builder.system.hashed_file import write_hashed

PROGRESS_SECONDS = 1.0


def convert(rank: Rank) -> StageResult:
    job, layout = rank.job, rank.job.spec.parallelism.layout
    rank.require_world()
    folder, shards = Path(job.checkpoint_dir), layout.shards_of(rank.number, rank.count)
    folder.mkdir(parents=True, exist_ok=True)
    files, warnings = [], []
    if shards and not job.spec.weightless:
        # A volume can change after prepare has checked it.
        source = stored_tensors(Path(job.source_dir))
        check_tensors(source, job.shape)
        for shard in shards:
            plans, name = plan_shard(job.shape, layout, shard), shard_name(shard)
            files.append(write_shard(folder / name, plans, source, job.dtype, _reporter(rank, name)))
        if 0 in shards and (unused := unused_tensors(source, job.shape)):
            warnings.append(
                f"spec.model: config.json has no place for {len(unused)} of the tensors, such as {unused[0]}. "
                "They were left out."
            )
    if 0 in shards:
        config = checkpoint_config(job.shape, layout, job.dtype, job.spec.gpus_per_node)
        config["mapping"] = rank_mapping(job.shape, job.spec.parallelism, job.spec.gpus_per_node)
        files.append(write_hashed(folder / CONFIG_NAME, [memoryview(f"{json.dumps(config, indent=2)}\n".encode())]))
    fsync(folder)
    return StageResult(files=files, warnings=warnings)


def _reporter(rank: Rank, name: str) -> Callable[[int, int], None]:
    last = -math.inf

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            rank.progress(f"Writing {name}", done, total, "bytes")

    return report


if __name__ == "__main__":
    run_stage("convert", convert, uses_mpi=False)
