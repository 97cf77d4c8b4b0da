"""Whether the workspace has room for what a build has yet to download and write."""

import shutil
from contextlib import suppress
from pathlib import Path

from enginebuild_api.planning.memory import candidate_bytes, written_bytes
from enginebuild_api.planning.stages import plan_stages
from enginebuild_api.preflight import enforce
from enginebuild_api.preflight.capacity import check_disk
from enginebuild_api.preflight.findings import apply_waivers
from enginebuild_api.protocol.job import Job
from enginebuild_builder.inputs.sources import Sources


def require_space(job: Job, sources: Sources, *, is_stored: bool) -> list[str]:
    """Returns warnings. What an earlier attempt left in a folder is reused or replaced, so it counts as room."""
    usage = shutil.disk_usage(job.request.workspace)
    if not usage.total:  # File systems over object stores state no size.
        return []
    download = 0
    for field, source in sources.opened.items():
        if not source.in_place and (fetched := job.inputs.get(field)):
            size = sum(source.size(name) for name in fetched.files if name in source.names())
            download += _missing(size, fetched.folder)
    checkpoint, engines = written_bytes(job.spec, job.shape)
    if is_stored:  # Validating an engine may take its checkpoint.
        converts = any(stage.name == "convert" for stage in plan_stages(job.replace(validate_only=True)))
        checkpoint, engines = checkpoint * converts, 0
    written = _missing(checkpoint, job.checkpoint_dir) + _missing(engines, job.artifact_dir)
    if job.spec.quantization.is_auto and not is_stored:  # The candidates lie beside the artifact.
        written = _missing(checkpoint + candidate_bytes(job.spec, job.shape), str(Path(job.artifact_dir).parent))
    return enforce(apply_waivers(job.spec, check_disk(download, written, usage.free)))


def _missing(size: int, folder: str) -> int:
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):  # Another build may be writing here.
            size -= path.stat().st_size
    return max(size, 0)
