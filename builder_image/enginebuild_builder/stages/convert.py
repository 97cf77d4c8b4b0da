"""The convert stage: the first rank of each context-parallel group writes that group's shard."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path

from enginebuild_api.job import StageResult
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_builder.convert.config import CONFIG_NAME, checkpoint_config
from enginebuild_builder.convert.plan import plan_shard
from enginebuild_builder.convert.shard import shard_name, write_shard
from enginebuild_builder.convert.writer import write_hashed
from enginebuild_builder.files import fsync
from enginebuild_builder.hf_checkpoint import check_tensors, stored_tensors, unused_tensors
from enginebuild_builder.stages.rank import Rank, run_stage

PROGRESS_SECONDS = 1.0


def convert(rank: Rank) -> StageResult:
    job, layout = rank.job, rank.job.spec.parallelism.layout
    if rank.comm.size != layout.world:
        message = f"spec.parallelism: {layout} needs {layout.world} ranks, but {rank.comm.size} were started."
        raise BuildError(Reason.WORLD_SIZE_MISMATCH, message)
    if layout.place_of(rank.comm.rank).context:
        return StageResult()

    # A volume can change after prepare has checked it.
    source = stored_tensors(Path(job.source_dir))
    check_tensors(source, job.shape)
    folder, shard = Path(job.checkpoint_dir), layout.shard_of(rank.comm.rank)
    folder.mkdir(parents=True, exist_ok=True)
    plans = plan_shard(job.shape, layout, shard)
    files = [write_shard(folder / shard_name(shard), plans, source, job.dtype, _reporter(rank))]
    warnings = []
    if shard == 0:
        config = json.dumps(checkpoint_config(job.shape, layout, job.dtype, job.spec.gpus_per_node), indent=2)
        files.append(write_hashed(folder / CONFIG_NAME, [memoryview(f"{config}\n".encode())]))
        if unused := unused_tensors(source, job.shape):
            warnings.append(
                f"spec.model: config.json has no place for {len(unused)} of the tensors, such as {unused[0]}. "
                "They were left out."
            )
    fsync(folder)
    return StageResult(files=files, warnings=warnings)


def _reporter(rank: Rank) -> Callable[[int, int], None]:
    last = -math.inf

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            rank.progress(f"Writing {shard_name(0)}", done, total, "bytes")

    return report


if __name__ == "__main__":
    run_stage("convert", convert)
