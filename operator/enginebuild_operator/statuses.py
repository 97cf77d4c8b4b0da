"""The steps from one status to the next."""

from datetime import datetime

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import Report
from enginebuild_api.resources.conditions import MAX_MESSAGE, derive_conditions
from enginebuild_api.resources.results import Metrics, Progress, Resolved
from enginebuild_api.resources.status import Attempt, EngineBuildStatus
from enginebuild_operator import retries
from enginebuild_operator.naming import LAUNCHER


def with_attempt(status: EngineBuildStatus, attempt: Attempt) -> EngineBuildStatus:
    return status.replace(attempts=[*status.attempts[:-1], attempt])


def ended(status: EngineBuildStatus, reason: str, message: str, now: datetime) -> EngineBuildStatus:
    attempt = retries.with_queue_clock(with_gpu_time(status, now), now, queued=False)
    return with_attempt(status, attempt.replace(finished_at=now, reason=reason, message=message[:MAX_MESSAGE]))


def with_gpu_time(status: EngineBuildStatus, now: datetime) -> Attempt:
    """The latest attempt, as its job ends."""
    attempt, gpus = status.attempts[-1], status.resolved and status.resolved.gpus
    if gpus and attempt.job and attempt.job.role == LAUNCHER and attempt.job.running_at:
        return attempt.replace(gpu_seconds=gpus * int((now - attempt.job.running_at).total_seconds()))
    return attempt


def with_report(status: EngineBuildStatus, report: Report) -> EngineBuildStatus:
    """Adds to what is known, because a report that was cut to fit may lack some of it."""
    known = [record.dump() for record in (status.resolved, report.resolved) if record]
    return status.replace(
        resolved=Resolved.model_validate({name: value for record in known for name, value in record.items()}),
        warnings=report.warnings if len(report.warnings) >= len(status.warnings) else status.warnings,
        metrics=(status.metrics or Metrics()).merged(report.metrics),
        validation=report.validation,
    )


def in_state(
    status: EngineBuildStatus,
    generation: int,
    reason: Reason,
    message: str,
    now: datetime,
    progress: Progress | None = None,
) -> EngineBuildStatus:
    conditions = derive_conditions(
        reason, message, artifact=status.artifact, generation=generation, now=now, previous=status.conditions
    )
    return status.replace(conditions=conditions, observed_generation=generation, progress=progress)
