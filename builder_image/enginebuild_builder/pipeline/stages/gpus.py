"""Runs before the other stages: each rank checks its pod's GPUs and, for an engine, starts the library on its own."""

import os
from importlib import import_module

from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.pipeline.gpus import GPUS_STAGE, require_gpus, require_one_kind
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage


def check(rank: Rank) -> StageResult:
    require_one_kind([gpu for pod in rank.comm.allgather(require_gpus(rank.job.request)) for gpu in pod])
    if rank.job.spec.is_engine:
        _start_library(rank.number % rank.job.spec.ranks_per_pod)
    return StageResult()


def _start_library(gpu: int) -> None:
    """A builder initialises CUDA on the first visible GPU, and raises if it cannot."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[gpu:]) if visible else str(gpu)
    import tensorrt

    import_module("tensorrt_llm")
    logger = tensorrt.Logger(tensorrt.Logger.WARNING)
    tensorrt.Builder(logger)


if __name__ == "__main__":
    run_stage(GPUS_STAGE, check)
