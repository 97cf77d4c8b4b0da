"""The stage driver: runs a prepared job's stages, then commits the artifact."""

from datetime import UTC, datetime
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.keys import artifact_inputs, converter_revision
from enginebuild_api.protocol.manifest import Manifest
from enginebuild_api.protocol.report import Report
from enginebuild_api.resources.results import Metrics
from enginebuild_builder.checkpoint.engine_config import attention_windows, engine_limits
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.pipeline.gpus import require_gpus, require_ready_ranks
from enginebuild_builder.pipeline.requirements import require_library
from enginebuild_builder.pipeline.stage_runner import StageRunner
from enginebuild_builder.pipeline.verdicts import compared
from enginebuild_builder.system.machine import tool_versions
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.stage_output import seal
from enginebuild_builder.workspace.store import ArtifactEntry


def drive(job: Job, launcher: Launcher, show: Show) -> Report:
    entry = ArtifactEntry(job)
    stages = StageRunner(job, launcher, entry.digests, show)
    report = Report(run_id=job.request.run_id, outcome="Built", resolved=job.resolved)
    try:
        _require_our_keys(job)
        require_library(job.spec, job.resolved.tensorrt_llm_version)
        gpus = [str(gpu) for gpu in require_gpus(job.request)]
        launcher.wait_for_peers()
        require_ready_ranks(job, launcher)
        job = job.replace(request=stages.with_baseline())
        with entry.locked("convert", show):
            # Another build may have stored it since prepare looked.
            manifest = entry.stored()
            if manifest and (validation := entry.validation_in(manifest)):
                report, stages.validation = report.replace(outcome="CacheHit"), validation
            elif manifest:
                job = job.replace(artifact_dir=str(entry.folder), validate_only=True)
                stages, earlier = StageRunner(job, launcher, entry.digests, show), stages
                stages.seconds = earlier.seconds
                manifest = _revalidate(job, manifest, stages, entry)
            else:
                manifest = _build(job, gpus, stages, entry)
        report = report.replace(artifact=entry.describe(manifest), warnings=manifest.warnings)
    except Exception as error:
        report = report.replace(outcome="Failed", failure=failure_of(error, stages.step))
    report = report.replace(
        warnings=list(dict.fromkeys([*job.warnings, *report.warnings, *stages.warnings])),
        metrics=job.metrics.merged(Metrics(stage_seconds=stages.seconds)),
        validation=stages.validation,
        quantization=stages.quantization,
    )
    return compared(report, job)


def _require_our_keys(job: Job) -> None:
    """Otherwise this release's files would be stored under the key of another's."""
    if job.converter_revision != converter_revision(job.spec):
        message = "it holds another release of enginebuild than the one that prepared this attempt."
        remedy = "If that outlasts an upgrade, use an image of the chart's release and run `enginebuild retry`."
        raise BuildError(Reason.VERSION_MISMATCH, "spec.run.image", message, remedy, retryable=True)


def _build(job: Job, gpus: list[str], stages: StageRunner, entry: ArtifactEntry) -> Manifest:
    stages.run()
    assert stages.validation
    manifest = Manifest(
        output=job.spec.output,
        created_at=datetime.now(UTC).replace(microsecond=0),
        inputs=artifact_inputs(job.spec, job.resolved, job.digests),
        resolved=job.resolved,
        tools=tool_versions(),
        gpus=gpus,
        limits=engine_limits(job),
        attention_windows=attention_windows(job),
        quantization=stages.quantization,
        files=stages.files,
        left_out=job.left_out,
        warnings=stages.warnings,
        metrics=job.metrics.merged(Metrics(stage_seconds=stages.seconds)),
        validation=stages.validation,
    )
    manifest = entry.with_validation(manifest, stages.validation)
    entry.commit(Path(job.artifact_dir), manifest)
    return manifest


def _revalidate(job: Job, stored: Manifest, stages: StageRunner, entry: ArtifactEntry) -> Manifest:
    stages.files = stored.files
    stages.run()
    assert stages.validation
    # Validation may add a file, such as a sample image. It may change none.
    files = seal(entry.folder, [], entry.digests)
    if any(file not in files for file in stored.files):
        message = "The stored artifact changed while it was validated."
        raise BuildError(Reason.BUILD_FAILED, "", message, "Build it again.")
    manifest = entry.with_validation(stored.replace(files=files), stages.validation)
    entry.revise(manifest)
    return manifest
