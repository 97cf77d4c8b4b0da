"""The pipeline on this machine, with the same prepare and driver as in the pods."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.conditions import derive_conditions
from enginebuild_api.resources.results import ValidationResult
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.status import Attempt, EngineBuildStatus
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.failures import StageError, failure_of
from enginebuild_builder.pipeline.gpus import require_gpus
from enginebuild_builder.pipeline.prepare import prepare, prepare_validation
from enginebuild_builder.pipeline.publish import publish
from enginebuild_builder.pipeline.requirements import require_library
from enginebuild_builder.pipeline.stage_runner import StageRunner
from enginebuild_builder.system.machine import visible_gpus
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_run
from enginebuild_builder.workspace.run_folder import RunFolder


def local_request(spec: EngineBuildSpec, workspace: Path, volumes: Mapping[str, Path]) -> BuildRequest:
    if spec.gpus and not spec.gpu.product and (gpus := visible_gpus()):
        spec = spec.replace(gpu=spec.gpu.replace(product=gpus[0].product))
    return BuildRequest(
        run_id=f"local-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        spec=spec,
        workspace=str(workspace.resolve()),
        workspace_uri=workspace.resolve().as_uri(),
        volumes={claim: str(folder.resolve()) for claim, folder in volumes.items()},
    )


def run_locally(build: EngineBuild, workspace: Path, volumes: Mapping[str, Path], show: Show) -> EngineBuild:
    """Returns the resource with the status that the operator would give it."""
    started = datetime.now(UTC)
    request = local_request(build.spec, workspace, volumes)
    with holding_run(request):
        report, job = prepare(request, show)
        if job:
            report = drive(job, Launcher(job.spec.ranks), show)
        if report.artifact and build.spec.publish:
            report = publish(request, report, show)
    report = RunFolder(request).write_report(report).without_details()
    return build.replace(status=_status(report, build.metadata.generation, started))


def _status(report: Report, generation: int, started: datetime) -> EngineBuildStatus:
    now = datetime.now(UTC).replace(microsecond=0)
    reason, message = report.verdict()
    attempt = Attempt(
        number=1, run_id=report.run_id, started_at=started.replace(microsecond=0), finished_at=now, reason=reason
    )
    return EngineBuildStatus(
        conditions=derive_conditions(reason, message, artifact=report.artifact, generation=generation, now=now),
        observed_generation=generation,
        resolved=report.resolved,
        attempts=[attempt],
        diagnosis=report.failure and report.failure.diagnosis(),
        warnings=report.warnings,
        metrics=report.metrics,
        validation=report.validation,
        artifact=report.artifact,
    )


def validate_folder(request: BuildRequest, artifact: Path, show: Show) -> tuple[ValidationResult, list[str]]:
    """The verdict on any folder, and warnings. Nothing is written there. A StageError says why there is no verdict."""
    request = request.replace(spec=request.spec.replace(validation=request.spec.validation.replace(skip=False)))
    with holding_run(request):
        stages = None
        try:
            job = prepare_validation(request, artifact.resolve(), show)
            require_library(job.spec, job.resolved.tensorrt_llm_version)
            require_gpus(request)
            stages = StageRunner(job, Launcher(job.spec.ranks), Digests.for_request(request), show)
            stages.run()
        except Exception as error:
            failure = failure_of(error, "validate")
            if not (failure.reason is Reason.VALIDATION_FAILED and stages and stages.validation):
                raise StageError(failure) from None
    assert stages
    assert stages.validation
    return stages.validation, stages.warnings
