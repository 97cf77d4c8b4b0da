"""What follows trtllm-build."""

from pathlib import Path

from enginebuild_api.job import Job, StageResult
from enginebuild_api.reasons import BuildError, Reason


def finish_engine(job: Job) -> StageResult:
    """trtllm-build writes config.json before the engines, so that file alone shows nothing."""
    for name in ("config.json", *(f"rank{rank}.engine" for rank in range(job.spec.parallelism.layout.world))):
        path = Path(job.artifact_dir, name)
        if not path.is_file() or not path.stat().st_size:
            raise BuildError(Reason.BUILD_FAILED, f"trtllm-build ended without an error, but wrote no {name}.")
    return StageResult()
