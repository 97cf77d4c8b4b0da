"""What goes before and after trtllm-build."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.trtllm_build import adapter_copies, private_timing_cache
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_builder.checkpoint.engine_config import compare_with_request
from enginebuild_builder.system.files import fsync


@contextmanager
def adapters_copied(job: Job) -> Iterator[None]:
    """While trtllm-build runs, the adapters are where its command line says."""
    copies = adapter_copies(job)
    try:
        for field, folder in copies.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            for name in job.inputs[field].files:
                shutil.copyfile(Path(job.inputs[field].folder, name), folder / name)
        yield
    finally:
        for folder in copies.values():
            shutil.rmtree(folder, ignore_errors=True)


def finish_engine(job: Job) -> StageResult:
    """trtllm-build writes config.json before the engines, so that file alone shows nothing."""
    for name in ("config.json", *(f"rank{rank}.engine" for rank in range(job.spec.parallelism.layout.world))):
        path = Path(job.artifact_dir, name)
        if not path.is_file() or not path.stat().st_size:
            raise BuildError(Reason.BUILD_FAILED, "", f"trtllm-build ended without an error, but wrote no {name}.")
    _keep_timings(job)
    return StageResult(warnings=compare_with_request(job))


def _keep_timings(job: Job) -> None:
    private, shared = Path(private_timing_cache(job)), Path(job.timing_cache)
    if job.spec.build.timing_cache and private.is_file():
        shared.parent.mkdir(exist_ok=True)
        fsync(private)
        private.replace(shared)
    private.unlink(missing_ok=True)
