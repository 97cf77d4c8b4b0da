"""Prepare: all that needs no GPU. A refused spec and a cache hit end here, before any weights are downloaded."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_job
from enginebuild_api.planning.stages import needs_baseline
from enginebuild_api.preflight import check_model, check_spec, enforce
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import SOURCES_FOLDER, BuildRequest, known_before_prepare
from enginebuild_api.resources.results import Metrics, Progress
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.diffusion.inputs import open_diffusion
from enginebuild_builder.inputs.base import Input
from enginebuild_builder.inputs.changes import Changes
from enginebuild_builder.inputs.data.check import check_text
from enginebuild_builder.inputs.data.draw import draw_rows
from enginebuild_builder.inputs.model import open_inputs, with_left_out, with_stored_head
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.pipeline.pinned import find_pinned
from enginebuild_builder.pipeline.requirements import require_converter, resolve_image
from enginebuild_builder.pipeline.space import require_space
from enginebuild_builder.pipeline.verdicts import compared
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import lock_file, trying
from enginebuild_builder.workspace.run_folder import RunFolder
from enginebuild_builder.workspace.store import ArtifactEntry
from enginebuild_builder.workspace.unchanged import unchanged
from enginebuild_builder.workspace.users import record_user


def prepare(request: BuildRequest, show: Show) -> tuple[Report, Job | None]:
    """The job comes with a report of Prepared, and is then also in the attempt's folder."""
    started, sources = time.monotonic(), Sources(request, show)

    def metrics() -> Metrics:
        seconds = round(time.monotonic() - started, 2)
        return Metrics(stage_seconds={"prepare": seconds}, downloaded_bytes=sources.downloaded_bytes)

    report = Report(run_id=request.run_id, outcome="Prepared", resolved=known_before_prepare(request.spec))
    try:
        show(Progress(stage="prepare", message="Checking the spec against the model"))
        if request.spec.refresh.pin:
            open_workspace(request)
            return find_pinned(request, show).replace(metrics=metrics()), None
        job, inputs = _resolve(sources)
        report = report.replace(resolved=job.resolved, warnings=job.warnings)
        # Written before anything is looked up or fetched, since it tells pruning what this attempt needs.
        RunFolder(request).write_job(job)
        entry = ArtifactEntry(job)
        with entry.locked("prepare", show):
            stored = entry.stored()
        if stored and not needs_baseline(job) and (validation := entry.validation_in(stored)):
            hit = report.replace(outcome="CacheHit", artifact=entry.describe(stored), validation=validation)
            return compared(hit.replace(warnings=[*job.warnings, *stored.warnings], metrics=metrics()), job), None
        check_text(sources, job.shape, job.inputs)
        job = job.replace(warnings=[*job.warnings, *require_space(job, sources, is_stored=stored is not None)])
        job = _fetch(job, inputs).replace(metrics=metrics())
        RunFolder(request).write_job(job)
    except Exception as error:
        return report.replace(outcome="Failed", failure=failure_of(error, "prepare"), metrics=metrics()), None
    finally:
        # Without this record, a look-up hashes the files instead.
        with suppress(OSError):
            RunFolder(request).write_listings(sources.versions)
    return report.replace(metrics=job.metrics, warnings=job.warnings), job


def prepare_validation(request: BuildRequest, artifact: Path, show: Show) -> Job:
    """A job that only checks the artifact in a folder. Nothing is looked up in the store."""
    sources = Sources(request, show)
    job, inputs = _resolve(sources)
    check_text(sources, job.shape, job.inputs)
    job = job.replace(artifact_dir=str(artifact), validate_only=True, read_only=True)
    RunFolder(request).write_job(job)
    job = _fetch(job, inputs)
    RunFolder(request).write_job(job)
    return job


def _fetch(job: Job, inputs: list[Input]) -> Job:
    for each in inputs:
        each.fetch()
    with unchanged(job.inputs, Digests.for_request(job.request)):
        return with_stored_head(job)


def _resolve(sources: Sources) -> tuple[Job, list[Input]]:
    request, spec = sources.request, sources.request.spec
    warnings = enforce(check_spec(spec))
    open_workspace(request)
    found, image_warnings = resolve_image(request)
    facts, inputs = open_weights(sources)
    _require_the_same_weights(sources, inputs)
    facts = facts.replace(profiled_gpu=request.profiled_gpu)
    facts = facts.replace(tensorrt_llm_version=found.tensorrt_llm_version, modelopt_version=found.modelopt_version)
    warnings += [*image_warnings, *enforce(check_model(spec, facts))]
    rows, data_warnings = draw_rows(sources)
    if inputs[MODEL].downloads_to_describe():
        check_text(sources, facts.shape, rows)
    described = {field: each.describe() for field, each in inputs.items()}
    revision = sources.opened[MODEL].revision if MODEL in sources.opened else None
    job = resolve_job(request, facts, found.replace(revision=revision), described | rows)
    require_converter(job)
    return with_left_out(sources, job.replace(warnings=[*warnings, *data_warnings])), list(inputs.values())


def _require_the_same_weights(sources: Sources, inputs: dict[str, Input]) -> None:
    """Only a look-up can tell whether the writing of new ones has ended."""
    earlier = sources.request.continues
    listed = RunFolder(sources.request.replace(run_id=earlier)).read_listings() if earlier else None
    listed = {field: versions for field, versions in (listed or {}).items() if versions}
    if listed and (touched := Changes(sources, inputs, listed, {}).touched):
        # So that the look-up sees the whole change.
        sources.versions = dict(listed)
        message, remedy = "its files have changed since the attempt before.", "The next look-up builds them."
        raise BuildError(Reason.SOURCE_CORRUPT, min(touched), message, remedy, retryable=False)


def open_weights(sources: Sources) -> tuple[Facts, dict[str, Input]]:
    diffusion = sources.request.spec.diffusion
    return open_diffusion(sources, diffusion) if diffusion else open_inputs(sources)


def open_workspace(request: BuildRequest) -> None:
    try:
        Path(request.workspace, SOURCES_FOLDER).mkdir(parents=True, exist_ok=True)
        # This also shows, before any download, that the file system has locks.
        with trying(lock_file(Path(request.workspace), request.run_id)):
            record_user(request)
            Path(request.run_dir).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST):
            raise
        fix = "Mount it for writing" if error.errno == errno.EROFS else "Make it a folder that this user owns"
        message = f"user {os.getuid()} cannot write to {request.workspace_uri}: {error.strerror}."
        raise BuildError(Reason.INVALID_SPEC, "spec.workspace", message, f"{fix}.") from None
