"""Runs before the stages of a job with several pods: each rank checks the GPUs of its own."""

from enginebuild_api.job import StageResult
from enginebuild_builder.gpus import GPUS_STAGE, require_gpus, require_one_kind
from enginebuild_builder.stages.rank import Rank, run_stage


def check(rank: Rank) -> StageResult:
    require_one_kind([gpu for pod in rank.comm.allgather(require_gpus(rank.job.request)) for gpu in pod])
    return StageResult()


if __name__ == "__main__":
    run_stage(GPUS_STAGE, check)
