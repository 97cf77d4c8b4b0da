"""What a page is about, read from an artifact's folder or an attempt's."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.job import JOB_NAME, Job
from enginebuild_api.protocol.manifest import MANIFEST_NAME, Manifest
from enginebuild_api.protocol.report import Failure, Report
from enginebuild_api.resources.results import Metrics, Resolved, ValidationResult
from enginebuild_builder.system.verify import NoManifestError, read_manifest
from enginebuild_cli.errors import UnreadableInputError, reading


@dataclass(frozen=True)
class Subject:
    resolved: Resolved
    metrics: Metrics
    warnings: list[str]
    validation: ValidationResult | None
    manifest: Manifest | None
    settings: dict[str, Any]
    # These are known only of an attempt.
    outcome: str = "Built"
    failure: Failure | None = None
    run_id: str | None = None
    choices: Choices | None = None


def read_subject(folder: Path) -> Subject:
    with reading(folder):
        if (folder / MANIFEST_NAME).exists():
            return _of_artifact(folder)
        if (folder / "report.json").exists():
            return _of_attempt(folder)
    raise UnreadableInputError(
        f"{folder} holds neither {MANIFEST_NAME} nor report.json. Give an artifact's folder, or runs/RUNID of an "
        "attempt that has ended. For one that was killed, run `enginebuild diagnose` on its log."
    )


def _of_artifact(folder: Path) -> Subject:
    try:
        manifest = read_manifest(folder)
    except NoManifestError as error:
        raise UnreadableInputError(f"{folder}/{error}") from None
    return Subject(
        manifest.resolved, manifest.metrics, manifest.warnings, manifest.validation, manifest, manifest.inputs
    )


def _of_attempt(folder: Path) -> Subject:
    try:
        report = Report.model_validate_json((folder / "report.json").read_bytes())
    except ValidationError:
        raise UnreadableInputError(f"{folder}/report.json is damaged, or from a later release") from None
    manifest, settings = None, {}
    # The folder may have been copied out of its workspace, and a refused build has no job.
    with suppress(OSError, NoManifestError):
        manifest = read_manifest(folder.resolve().parent.parent / report.artifact.path) if report.artifact else None
    with suppress(OSError, ValidationError):
        job = Job.model_validate_json((folder / JOB_NAME).read_bytes())
        settings = job.spec.model_dump(mode="json", exclude_defaults=True, exclude={"run"})
    return Subject(
        resolved=report.resolved or Resolved(),
        metrics=report.metrics,
        warnings=report.warnings,
        validation=report.validation,
        manifest=manifest,
        settings=settings,
        outcome=report.outcome,
        failure=report.failure,
        run_id=report.run_id,
        choices=report.quantization,
    )
