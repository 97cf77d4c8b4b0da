"""From a build and what is observed of its children to the next writes. No I/O, and no clock of its own."""

from dataclasses import replace
from datetime import datetime

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.keys import publish_key, spec_key
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import known_before_prepare
from enginebuild_api.resources.build import RETRY_ANNOTATION, EngineBuild
from enginebuild_api.resources.conditions import FAILED, SUCCEEDED
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.status import Attempt, AttemptJob, EngineBuildStatus, Retries
from enginebuild_operator import attempts, history, manifests, policy, refresh, retries, surroundings
from enginebuild_operator.admission import seat_of
from enginebuild_operator.children import Observed
from enginebuild_operator.cleanup import finished_look_ups, jobs_to_delete
from enginebuild_operator.decision import Plan
from enginebuild_operator.naming import LAUNCHER, PUBLISH, REFRESH
from enginebuild_operator.outcomes import Ending, Prepared
from enginebuild_operator.settings import Settings
from enginebuild_operator.statuses import ended, in_state, with_attempt, with_gpu_time, with_report
from enginebuild_operator.tracking import (
    CONTROLLER_GRACE_SECONDS,
    QUEUE_INTERVAL_SECONDS,
    Working,
    main_pod,
    starting,
    track,
)

SUPERSEDED = "Superseded"
MAX_ATTEMPTS_KEPT = 10

_FOR_EVER = -1
_SUSPENDED = "spec.suspend is set. Unset it to build."


def reconcile(build: EngineBuild, observed: Observed, settings: Settings, now: datetime) -> Plan:
    """Raises NeedsFreshRead rather than conclude anything from what a cache may merely not have seen yet."""
    now = now.replace(microsecond=0)
    running = running_attempt(build.status)
    if running and (stop := _reason_to_stop(build, running, settings)):
        build, running = build.replace(status=ended(build.status, *stop, now)), None
    plan = _follow(build, running, observed, settings, now) if running else _idle(build, observed, settings, now)
    status = history.trimmed(plan.status, build.spec)
    plan = replace(plan, status=status.replace(last_handled_retry=_retry_token(build)))
    return _with_cleanup(plan, observed, settings.builder.for_run(build.spec.run).ttl_seconds_after_finished, now)


def reconcile_unreadable(
    status: EngineBuildStatus, generation: int, problem: str, observed: Observed, now: datetime
) -> Plan:
    """For a spec that the API server accepted but this release cannot read."""
    now = now.replace(microsecond=0)
    status = status.replace(refresh=status.refresh and status.refresh.replace(job=None))
    if running_attempt(status):
        status = ended(status, SUPERSEDED, problem, now)
    elif status.observed_generation == generation:
        return _with_cleanup(Plan(status), observed, _FOR_EVER, now)
    status = in_state(status, generation, Reason.INVALID_SPEC, problem, now)
    return _with_cleanup(Plan(status), observed, _FOR_EVER, now)


def running_attempt(status: EngineBuildStatus) -> Attempt | None:
    return status.attempts[-1] if status.attempts and not status.attempts[-1].finished_at else None


def _reason_to_stop(build: EngineBuild, attempt: Attempt, settings: Settings) -> tuple[str, str] | None:
    if build.spec.suspend:
        return Reason.SUSPENDED.value, _SUSPENDED
    edit = SUPERSEDED, f"Generation {build.metadata.generation} replaces attempt {attempt.number}."
    if not (attempt.job and _same_artifact(build, attempt)):
        return edit
    if attempt.generation == build.metadata.generation:
        return None
    if attempt.job.role == PUBLISH and attempt.job.publish_key != publish_key(build.spec):
        return edit
    # A pod keeps the settings that it was made with, so an edit that would let it start needs a new one.
    waiting = attempt.job.state != "Running" and attempt.job.pods_key != attempts.pods_key(build.spec.run)
    return edit if waiting or policy.violations(build.spec, settings) else None


def _retry_token(build: EngineBuild) -> str | None:
    return (build.metadata.annotations or {}).get(RETRY_ANNOTATION, build.status.last_handled_retry)


def _same_artifact(build: EngineBuild, attempt: Attempt) -> bool:
    if not attempt.inputs:
        return False
    # The generation alone settles it where it can, so that a release that hashes differently rebuilds nothing.
    return attempt.generation == build.metadata.generation or attempt.inputs.spec_key == spec_key(build.spec)


def _idle(build: EngineBuild, observed: Observed, settings: Settings, now: datetime) -> Plan:
    status, generation = build.status, build.metadata.generation
    last = status.attempts[-1] if status.attempts else None
    if last and last.reason and _result_is_current(build, last):
        status = with_attempt(status, last.replace(generation=generation))
        status = in_state(status, generation, Reason(last.reason), last.message or "", now)
        return _refresh(build.replace(status=status), observed, settings, now)
    if not last:
        status = status.replace(resolved=known_before_prepare(build.spec))
    stopped = status.replace(refresh=refresh.abandoned(build))
    if build.spec.suspend:
        return Plan(in_state(stopped, generation, Reason.SUSPENDED, _SUSPENDED, now))
    retrying = last if last and last.retry_at and _untouched(build, last) else None
    if retrying and retrying.retry_at and now < retrying.retry_at:
        status = in_state(status, generation, Reason.RETRY_BACKOFF, retries.backoff_message(retrying), now)
        return Plan(status, requeue_after=(retrying.retry_at - now).total_seconds())
    missing = None if retrying else attempts.missing_default(build.spec, settings)
    if problem := missing or policy.violations(build.spec, settings) or history.unknown_pin(build):
        return Plan(in_state(stopped.replace(diagnosis=None), generation, Reason.INVALID_SPEC, problem, now))
    return _begin(build, settings, now, retrying)


def _refresh(build: EngineBuild, observed: Observed, settings: Settings, now: datetime) -> Plan:
    step = refresh.step(build, observed, settings, now)
    build = build.replace(status=build.status.replace(refresh=step.state))
    build = build.replace(status=build.status.replace(history=history.adopted(build)))
    if step.build:
        return _begin(build, settings, now, None)
    job = manifests.cpu_job(build, refresh.as_attempt(build, settings), settings, REFRESH) if step.create else None
    return Plan(build.status, create=job, requeue_after=step.requeue_after)


def _result_is_current(build: EngineBuild, attempt: Attempt) -> bool:
    """A success holds until the artifact or its publish target changes, a failure until any edit or a retry."""
    if attempt.reason in SUCCEEDED:
        published = attempt.job and attempt.job.publish_key
        return _same_artifact(build, attempt) and published == publish_key(build.spec)
    return attempt.reason in FAILED and not attempt.retry_at and _untouched(build, attempt)


def _untouched(build: EngineBuild, attempt: Attempt) -> bool:
    return attempt.generation == build.metadata.generation and _retry_token(build) == build.status.last_handled_retry


def _begin(build: EngineBuild, settings: Settings, now: datetime, continuing: Attempt | None) -> Plan:
    attempt, counts = attempts.next_attempt(build, settings, now), None
    if continuing:
        attempt = attempt.replace(inputs=attempts.inputs_for_retry(build.status))
        spent = retries.spent_seconds(build.status.retries, continuing, now)
        counts = (build.status.retries or Retries()).replace(spent_seconds=spent)
    assert attempt.inputs
    assert attempt.job
    status = EngineBuildStatus(
        conditions=build.status.conditions,
        resolved=known_before_prepare(attempts.effective_spec(build.spec, attempt.inputs)),
        attempts=[*build.status.attempts, attempt][-MAX_ATTEMPTS_KEPT:],
        retries=counts,
        artifact=build.status.artifact,
        history=history.begun(build.status),
        refresh=build.status.refresh if continuing else refresh.abandoned(build),
    )
    return _create(build.replace(status=status), attempt, attempt.job, settings, now)


def _follow(build: EngineBuild, attempt: Attempt, observed: Observed, settings: Settings, now: datetime) -> Plan:
    attempt = attempt.replace(generation=build.metadata.generation)
    assert attempt.job
    build, role = build.replace(status=with_attempt(build.status, attempt)), attempt.job.role
    if attempt.job.state == "Held":
        return _admit(build, attempt, observed, settings, now)
    if image_id := _image_id_of_a_tag(build.status, attempt, observed):
        assert attempt.inputs
        if _digest(attempt.inputs.image_id or image_id) != _digest(image_id):
            message = f"{attempt.inputs.stage_image} is another image now ({image_id}), so the build starts over."
            status = attempts.without_scope(ended(build.status, SUPERSEDED, message, now))
            return _begin(build.replace(status=status), settings, now, status.attempts[-1])
        attempt = attempt.replace(inputs=attempt.inputs.replace(image_id=image_id))
        build = build.replace(status=with_attempt(build.status, attempt))
    observed = replace(observed, progress=observed.progress or build.status.progress)
    match _step(build, attempt, observed, settings, now):
        case Working() as working:
            return _working(build, attempt, working, settings, now)
        case Prepared(report):
            job = attempts.requested_job(attempt.run_id, LAUNCHER, build.spec.run, now)
            queue = settings.builder.for_run(build.spec.run).queue_name
            attempt = attempt.replace(job=job.replace(state="Held", queue_name=queue))
            status = with_attempt(with_report(build.status, report), attempt).replace(progress=None)
            return _admit(build.replace(status=status), attempt, observed, settings, now)
        case Ending(reason, _, Report() as stored) if reason in SUCCEEDED and build.spec.publish and role != PUBLISH:
            return _publish(build, stored, settings, now)
        case Ending() as ending:
            return _end(build, ending, settings, now)


def _image_id_of_a_tag(status: EngineBuildStatus, attempt: Attempt, observed: Observed) -> str | None:
    if not (attempt.job and attempt.job.role == LAUNCHER and status.resolved and status.resolved.image_scope):
        return None
    launcher = main_pod(observed, attempt.number, LAUNCHER)
    return launcher.image_id if launcher else None


def _digest(image_id: str) -> str:
    return image_id.rpartition("@")[2]


def _step(
    build: EngineBuild, attempt: Attempt, observed: Observed, settings: Settings, now: datetime
) -> Working | Prepared | Ending:
    """The state of the attempt's job, with the cluster's missing prerequisites and the build's deadline applied."""
    assert attempt.inputs
    assert attempt.job
    spec, rules = attempts.effective_spec(build.spec, attempt.inputs), settings.builder.for_run(build.spec.run)
    if refused := surroundings.claim_that_cannot_span(spec, observed.surroundings):
        return refused
    step = track(attempt, observed, rules, now)
    if isinstance(step, Working) or (isinstance(step, Ending) and step.reason is Reason.START_TIMEOUT):
        step = replace(step, message=step.message + surroundings.what_is_missing(spec, observed.surroundings))
    main = main_pod(observed, attempt.number, attempt.job.role)
    if not isinstance(step, Working) or (main and main.state == "Ended"):
        return step
    left = rules.deadline_seconds - retries.spent_seconds(build.status.retries, attempt, now)
    if left <= 0:
        limit = f"Not finished within {rules.deadline_seconds} s (spec.run.deadlineSeconds)."
        return Ending(Reason.DEADLINE_EXCEEDED, f"{limit} It was {step.reason}: {step.message}")
    # Time in a queue does not count towards the deadline.
    return step if step.reason is Reason.QUEUED else replace(step, requeue_after=min(step.requeue_after, left))


def _admit(build: EngineBuild, attempt: Attempt, observed: Observed, settings: Settings, now: datetime) -> Plan:
    seat = seat_of(build.metadata.dump(), build.status.dump())
    assert seat
    assert attempt.job
    if other := observed.ledger.builder_since(seat, attempt.started_at):
        message = f"EngineBuild {other} has built this artifact meanwhile, so prepare looks again."
        status = ended(build.status, SUPERSEDED, message, now)
        return _begin(build.replace(status=status), settings, now, status.attempts[-1])
    if obstacle := observed.ledger.obstacle(seat):
        waiting = Working(attempt.job, Reason.QUEUED, obstacle, QUEUE_INTERVAL_SECONDS)
        return _working(build, attempt, waiting, settings, now)
    queue = settings.builder.for_run(build.spec.run).queue_name
    job = attempt.job.replace(state="Requested", requested_at=now, queue_name=queue)
    return _create(build, attempt, job, settings, now)


def _publish(build: EngineBuild, stored: Report, settings: Settings, now: datetime) -> Plan:
    attempt = with_gpu_time(build.status, now)
    job = attempts.requested_job(attempt.run_id, PUBLISH, build.spec.run, now)
    job = job.replace(publish_key=publish_key(build.spec))
    assert stored.artifact
    status = history.with_artifact(with_report(build.status, stored), stored.artifact, build.spec, now)
    return _create(build.replace(status=status), attempt, job, settings, now)


def _end(build: EngineBuild, ending: Ending, settings: Settings, now: datetime) -> Plan:
    status, generation = build.status, build.metadata.generation
    if ending.report:
        status = with_report(status, ending.report)
        if ending.reason in SUCCEEDED and ending.report.artifact:
            status = history.with_artifact(status, ending.report.artifact, build.spec, now)
    match retries.after(ending, status, settings.builder.for_run(build.spec.run), now):
        case retries.Retry(reason, at, counts):
            status = ended(status, reason, ending.message, now)
            attempt = status.attempts[-1].replace(retry_at=at)
            diagnosis = None if ending.interrupted else ending.diagnosis()
            status = with_attempt(status, attempt).replace(retries=counts, diagnosis=diagnosis)
            status = in_state(status, generation, Reason.RETRY_BACKOFF, retries.backoff_message(attempt), now)
            return Plan(status, requeue_after=(at - now).total_seconds())
        case Ending(reason, message) as final:
            status = ended(status.replace(diagnosis=final.diagnosis()), reason.value, message, now)
            status = in_state(status, generation, reason, message, now)
            # The next pass sets the timer, or answers a request that came meanwhile.
            return Plan(status, requeue_after=1 if build.spec.refresh.interval or refresh.is_asked(build) else None)


def _create(build: EngineBuild, attempt: Attempt, job: AttemptJob, settings: Settings, now: datetime) -> Plan:
    return _working(build, attempt, starting(job, CONTROLLER_GRACE_SECONDS, create=True), settings, now)


def _working(build: EngineBuild, attempt: Attempt, working: Working, settings: Settings, now: datetime) -> Plan:
    attempt = retries.with_queue_clock(attempt, now, queued=working.reason is Reason.QUEUED)
    status = with_attempt(build.status, attempt.replace(job=working.job))
    status = in_state(status, build.metadata.generation, working.reason, working.message, now, working.progress)
    if not working.create:
        manifest = None
    elif working.job.role != LAUNCHER:
        manifest = manifests.cpu_job(build, attempt, settings, working.job.role)
    else:
        manifest = manifests.mpi_job(build, attempt, settings, status.resolved or Resolved())
    return Plan(status, create=manifest, requeue_after=working.requeue_after)


def _with_cleanup(plan: Plan, observed: Observed, ttl: int, now: datetime) -> Plan:
    if not plan.status.attempts:
        return plan
    delete, look_again = jobs_to_delete(plan.status.attempts[-1], observed, ttl, now)
    soonest = min(filter(None, (plan.requeue_after, look_again)), default=None)
    return replace(plan, delete=delete + finished_look_ups(plan.status.refresh, observed), requeue_after=soonest)
