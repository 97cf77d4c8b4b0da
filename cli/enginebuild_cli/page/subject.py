"""What a page is about, read from an artifact's folder or an attempt's."""

from collections.abc import Callable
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
from enginebuild_builder.system.verify import NoManifestError, parse_manifest, read_manifest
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
    return of_manifest(manifest)


def of_manifest(manifest: Manifest) -> Subject:
    return Subject(
        manifest.resolved, manifest.metrics, manifest.warnings, manifest.validation, manifest, manifest.inputs
    )


def _of_attempt(folder: Path) -> Subject:
    workspace = folder.resolve().parent.parent
    return of_attempt(
        str(folder), lambda name: (folder / name).read_bytes(), lambda name: (workspace / name).read_bytes()
    )


def of_attempt(where: str, in_attempt: Callable[[str], bytes], in_workspace: Callable[[str], bytes]) -> Subject:
    """The two functions read a file by its path in the attempt's folder, and in the workspace."""
    try:
        report = Report.model_validate_json(in_attempt("report.json"))
    except ValidationError:
        raise UnreadableInputError(f"{where}/report.json is damaged, or from a later release") from None
    manifest, settings = None, {}
    # The folder may have been copied out of its workspace, and a refused build has no job.
    with suppress(OSError, UnreadableInputError, NoManifestError):
        manifest = parse_manifest(in_workspace(f"{report.artifact.path}/{MANIFEST_NAME}")) if report.artifact else None
    with suppress(OSError, UnreadableInputError, ValidationError):
        job = Job.model_validate_json(in_attempt(JOB_NAME))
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
