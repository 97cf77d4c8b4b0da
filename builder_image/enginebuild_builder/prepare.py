"""Prepare: all that needs no GPU. A doomed spec and a cache hit end here, before any weights are downloaded."""

import os
import time
from pathlib import Path

from enginebuild_api.job import Job
from enginebuild_api.keys import files_digest
from enginebuild_api.preflight import check_model, check_spec, enforce
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.report import Report
from enginebuild_api.request import SOURCES_FOLDER, BuildRequest, known_before_prepare
from enginebuild_api.resolve import resolve_job
from enginebuild_api.results import Metrics, Progress
from enginebuild_api.shape import read_shape
from enginebuild_builder.failures import failure_of
from enginebuild_builder.hf_checkpoint import check_checkpoint
from enginebuild_builder.model_files import CONFIG_NAME, needed_files
from enginebuild_builder.progress import Show
from enginebuild_builder.requirements import resolve_image
from enginebuild_builder.run_folder import RunFolder
from enginebuild_builder.sources import open_source
from enginebuild_builder.store import Slot


def prepare(request: BuildRequest, show: Show) -> tuple[Report, Job | None]:
    """The job comes with a report of Prepared, and is then also in the attempt's folder."""
    started = time.monotonic()

    def metrics(downloaded: int | None = None) -> Metrics:
        return Metrics(stage_seconds={"prepare": round(time.monotonic() - started, 2)}, downloaded_bytes=downloaded)

    report = Report(run_id=request.run_id, outcome="Prepared", resolved=known_before_prepare(request.spec))
    try:
        show(Progress(stage="prepare", message="Checking the spec against the model"))
        warnings = enforce(check_spec(request.spec))
        _open_workspace(request)
        found, image_warnings = resolve_image(request)
        source = open_source("spec.model", request.spec.model, request, show)
        shape = read_shape(source.read_json(CONFIG_NAME))
        warnings += [*image_warnings, *enforce(check_model(request.spec, shape))]

        names = needed_files(source, with_code=request.spec.model.trust_remote_code)
        folder = source.folder(names)
        if source.in_place:  # Headers take no time to read; digests do.
            check_checkpoint(folder, shape)
        found = found.replace(revision=source.revision, source_digest=files_digest(source.digests(names)))
        job = resolve_job(request, shape, found, str(folder)).replace(source_files=names, warnings=warnings)
        report = report.replace(resolved=job.resolved, warnings=warnings)

        slot = Slot(job)
        stored = slot.stored()
        if stored and slot.satisfies(stored):
            hit = report.replace(outcome="CacheHit", artifact=slot.describe(stored), validation=stored.validation)
            return hit.replace(warnings=[*warnings, *stored.warnings], metrics=metrics(source.downloaded_bytes)), None
        if stored:
            job = job.replace(artifact_dir=str(slot.folder), validate_only=True)
        if not source.in_place:
            source.fetch(names)
            check_checkpoint(folder, shape)
        job = job.replace(metrics=metrics(source.downloaded_bytes))
        RunFolder(request).write_job(job)
    except Exception as error:
        return report.replace(outcome="Failed", failure=failure_of(error, "prepare"), metrics=metrics()), None
    return report.replace(metrics=job.metrics), job


def _open_workspace(request: BuildRequest) -> None:
    try:
        Path(request.workspace, SOURCES_FOLDER).mkdir(parents=True, exist_ok=True)
        Path(request.run_dir).mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise BuildError(
            Reason.INVALID_SPEC,
            f"spec.workspace: user {os.getuid()} cannot write to {request.workspace_uri}: {error.strerror}. "
            "Make it a folder that this user owns.",
        ) from None
