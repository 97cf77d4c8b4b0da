"""From a build and what is observed of its children to the next writes. No I/O, and no clock of its own."""

from dataclasses import replace
from datetime import datetime

from enginebuild_api.conditions import FAILED, MAX_MESSAGE, SUCCEEDED, derive_conditions
from enginebuild_api.keys import spec_key
from enginebuild_api.reasons import Reason
from enginebuild_api.report import Report
from enginebuild_api.request import known_before_prepare
from enginebuild_api.resource import EngineBuild
from enginebuild_api.results import Metrics, Progress, Resolved
from enginebuild_api.status import Attempt, EngineBuildStatus
from enginebuild_operator import attempts, manifests
from enginebuild_operator.children import CANNOT_PULL, Observed
from enginebuild_operator.cleanup import jobs_to_delete
from enginebuild_operator.naming import LAUNCHER, PREPARE
from enginebuild_operator.outcomes import Ending, Prepared
from enginebuild_operator.plan import Plan
from enginebuild_operator.settings import Settings
from enginebuild_operator.tracking import CONTROLLER_GRACE_SECONDS, Working, pods_of, starting, track

SUPERSEDED = "Superseded"
MAX_ATTEMPTS_KEPT = 10

_SUSPENDED = "spec.suspend is set. Unset it to build."


def reconcile(build: EngineBuild, observed: Observed, settings: Settings, now: datetime) -> Plan:
    """Raises NeedsFreshRead rather than conclude anything from what a cache may merely not have seen yet."""
    now = now.replace(microsecond=0)
    running = running_attempt(build.status)
    if running and (stop := _reason_to_stop(build, running, observed)):
        build, running = build.replace(status=_ended(build.status, *stop, now)), None
    plan = _follow(build, running, observed, settings, now) if running else _idle(build, settings, now)
    return _with_cleanup(plan, observed, now)


def reconcile_unreadable(
    status: EngineBuildStatus, generation: int, problem: str, observed: Observed, now: datetime
) -> Plan:
    """For a spec that the API server accepted but this release cannot read."""
    now = now.replace(microsecond=0)
    if running_attempt(status):
        status = _ended(status, SUPERSEDED, problem, now)
    elif status.observed_generation == generation:
        return _with_cleanup(Plan(status), observed, now)
    return _with_cleanup(Plan(_in_state(status, generation, Reason.INVALID_SPEC, problem, now)), observed, now)


def running_attempt(status: EngineBuildStatus) -> Attempt | None:
    return status.attempts[-1] if status.attempts and not status.attempts[-1].finished_at else None


def _reason_to_stop(build: EngineBuild, attempt: Attempt, observed: Observed) -> tuple[str, str] | None:
    if build.spec.suspend:
        return Reason.SUSPENDED.value, _SUSPENDED
    edit = SUPERSEDED, f"Generation {build.metadata.generation} replaces attempt {attempt.number}."
    if not (attempt.job and _same_artifact(build, attempt)):
        return edit
    # A pod keeps the pull secrets that it was made with, so an edit that corrects them needs new pods.
    pods = pods_of(observed, attempt.number, attempt.job.role)
    stuck = any((pod.obstacle or "").startswith(CANNOT_PULL) for pod in pods)
    return edit if stuck and attempt.generation != build.metadata.generation else None


def _same_artifact(build: EngineBuild, attempt: Attempt) -> bool:
    if not attempt.inputs:
        return False
    # The generation alone settles it where it can, so that a release that hashes differently rebuilds nothing.
    return attempt.generation == build.metadata.generation or attempt.inputs.spec_key == spec_key(build.spec)


def _idle(build: EngineBuild, settings: Settings, now: datetime) -> Plan:
    status, generation = build.status, build.metadata.generation
    last = status.attempts[-1] if status.attempts else None
    if last and last.reason and _still_stands(build, last):
        status = _with_attempt(status, last.replace(generation=generation))
        return Plan(_in_state(status, generation, Reason(last.reason), last.message or "", now))
    if not last:
        status = status.replace(resolved=known_before_prepare(build.spec))
    if build.spec.suspend:
        return Plan(_in_state(status, generation, Reason.SUSPENDED, _SUSPENDED, now))
    if problem := attempts.missing_default(build.spec, settings):
        return Plan(_in_state(status, generation, Reason.INVALID_SPEC, problem, now))
    return _begin(build, settings, now)


def _still_stands(build: EngineBuild, attempt: Attempt) -> bool:
    """A success stands until the artifact would differ, a failure until any edit."""
    if attempt.reason in SUCCEEDED:
        return _same_artifact(build, attempt)
    return attempt.reason in FAILED and attempt.generation == build.metadata.generation


def _begin(build: EngineBuild, settings: Settings, now: datetime) -> Plan:
    attempt = attempts.next_attempt(build, settings, now)
    assert attempt.inputs
    assert attempt.job
    status = EngineBuildStatus(
        conditions=build.status.conditions,
        resolved=known_before_prepare(attempts.effective_spec(build.spec, attempt.inputs)),
        attempts=[*build.status.attempts, attempt][-MAX_ATTEMPTS_KEPT:],
        artifact=build.status.artifact,
    )
    working = starting(attempt.job, CONTROLLER_GRACE_SECONDS, create=True)
    return _working(build.replace(status=status), attempt, working, settings, now)


def _follow(build: EngineBuild, attempt: Attempt, observed: Observed, settings: Settings, now: datetime) -> Plan:
    status, generation = build.status, build.metadata.generation
    attempt = attempt.replace(generation=generation)
    observed = replace(observed, progress=observed.progress or status.progress)
    timeout = build.spec.run.start_timeout_seconds or settings.builder.start_timeout_seconds
    match track(attempt, observed, timeout, now):
        case Working() as working:
            return _working(build, attempt, working, settings, now)
        case Prepared(report):
            job = attempts.requested_job(attempt.run_id, LAUNCHER, now)
            working = starting(job, CONTROLLER_GRACE_SECONDS, create=True)
            return _working(build.replace(status=_with_report(status, report)), attempt, working, settings, now)
        case Ending(reason, message, last_report) as ending:
            status = _with_attempt(status, attempt).replace(diagnosis=ending.diagnosis())
            if last_report:
                status = _with_report(status, last_report)
                if reason in SUCCEEDED:
                    status = status.replace(artifact=last_report.artifact)
            return Plan(_in_state(_ended(status, reason.value, message, now), generation, reason, message, now))


def _working(build: EngineBuild, attempt: Attempt, working: Working, settings: Settings, now: datetime) -> Plan:
    status = _with_attempt(build.status, attempt.replace(job=working.job))
    status = _in_state(status, build.metadata.generation, working.reason, working.message, now, working.progress)
    if not working.create:
        manifest = None
    elif working.job.role == PREPARE:
        manifest = manifests.prepare_job(build, attempt, settings)
    else:
        manifest = manifests.mpi_job(
            build,
            attempt,
            settings,
            status.resolved.image if status.resolved else None,
            status.resolved.estimates if status.resolved else None,
        )
    return Plan(status, create=manifest, requeue_after=working.requeue_after)


def _with_cleanup(plan: Plan, observed: Observed, now: datetime) -> Plan:
    if not plan.status.attempts:
        return plan
    delete, look_again = jobs_to_delete(plan.status.attempts[-1], observed, now)
    return replace(plan, delete=delete, requeue_after=plan.requeue_after or look_again)


def _with_attempt(status: EngineBuildStatus, attempt: Attempt) -> EngineBuildStatus:
    return status.replace(attempts=[*status.attempts[:-1], attempt])


def _ended(status: EngineBuildStatus, reason: str, message: str, now: datetime) -> EngineBuildStatus:
    attempt = status.attempts[-1].replace(finished_at=now, reason=reason, message=message[:MAX_MESSAGE])
    return _with_attempt(status, attempt)


def _with_report(status: EngineBuildStatus, report: Report) -> EngineBuildStatus:
    """Adds to what is known, because a report that was cut to fit may lack some of it."""
    known = [record.dump() for record in (status.resolved, report.resolved) if record]
    return status.replace(
        resolved=Resolved.model_validate({name: value for record in known for name, value in record.items()}),
        warnings=report.warnings if len(report.warnings) >= len(status.warnings) else status.warnings,
        metrics=(status.metrics or Metrics()).merged(report.metrics),
        validation=report.validation,
    )


def _in_state(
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
