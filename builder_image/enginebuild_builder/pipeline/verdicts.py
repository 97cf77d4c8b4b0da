"""From a validation's result to the failure of the build."""

from enginebuild_api.diagnosis.checks import remedy_for
from enginebuild_api.errors import Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.perplexities import check_refreshed
from enginebuild_api.protocol.report import Failure, Report
from enginebuild_api.resources.results import ValidationResult
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.pipeline.failures import StageError


def require_passed(validation: ValidationResult | None, spec: EngineBuildSpec, stage: str = "validate") -> None:
    checks = validation.checks if validation else []
    failed = any(check.result == "Failed" for check in checks)
    if not validation or validation.result != "Passed" or failed or all(check.result != "Passed" for check in checks):
        raise StageError(_failure(validation, spec, stage))


def compared(report: Report, job: Job) -> Report:
    """A stored artifact against the last good one. That is this build's own past, so the manifest has no part in it."""
    if not (report.artifact and report.validation):
        return report
    checks = check_refreshed(job, report.validation.perplexities or ())
    validation = report.validation.replace(checks=[*report.validation.checks, *checks])
    if any(check.result == "Failed" for check in checks):
        validation = validation.replace(result="Failed")
        failure = _failure(validation, job.spec, "validate")
        return report.replace(outcome="Failed", failure=failure, validation=validation, artifact=None)
    return report.replace(validation=validation)


def _failure(validation: ValidationResult | None, spec: EngineBuildSpec, stage: str) -> Failure:
    failed = [check for check in (validation.checks if validation else []) if check.result == "Failed"]
    message = " ".join(f"{check.name}: {check.message}" for check in failed)
    return Failure(
        reason=Reason.VALIDATION_FAILED,
        message=message or "No check of the model's output could run.",
        stage=stage,
        remedy=remedy_for([check.name for check in failed], spec),
    )
