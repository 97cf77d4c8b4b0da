"""The look-ups of a finished build's sources. Each is a CPU Job, and changes no condition."""

from dataclasses import dataclass
from datetime import datetime

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.refresh import LookUp
from enginebuild_api.resources.build import REFRESH_ANNOTATION, EngineBuild
from enginebuild_api.resources.conditions import FAILED, MAX_MESSAGE
from enginebuild_api.resources.status import Attempt, AttemptJob, EngineBuildStatus, RefreshStatus
from enginebuild_operator import attempts, naming, policy
from enginebuild_operator.children import Observed
from enginebuild_operator.naming import PREPARE, PUBLISH, REFRESH
from enginebuild_operator.outcomes import Ending, Prepared
from enginebuild_operator.schedule import next_look_up
from enginebuild_operator.settings import Settings
from enginebuild_operator.tracking import CONTROLLER_GRACE_SECONDS, Working, track

_START_TIMEOUTS = 3


@dataclass(frozen=True, slots=True)
class Step:
    state: RefreshStatus | None
    requeue_after: float | None = None
    create: bool = False
    # An attempt is to begin.
    build: bool = False


def step(build: EngineBuild, observed: Observed, settings: Settings, now: datetime) -> Step:
    state = build.status.refresh
    if build.spec.suspend or build.spec.refresh.pin:
        return Step(abandoned(build))
    if state and state.job:
        return _follow(build, state, observed, settings, now)
    if not (due := now if is_asked(build) else next_look_up(build, now)):
        return Step(state if state and state.requested else abandoned(build))
    if due > now:
        return Step(state, (due - now).total_seconds())
    state = (state or RefreshStatus()).replace(request=_token(build))
    if problem := policy.violations(build.spec, settings):
        return _ended(build, state.replace(result="Failed", message=problem), now)
    name = naming.job_name(naming.run_id(build.metadata, state.look_ups + 1), REFRESH)
    job = AttemptJob(role=REFRESH, name=name, state="Requested", requested_at=now)
    return Step(state.replace(look_ups=state.look_ups + 1, job=job), CONTROLLER_GRACE_SECONDS, create=True)


def abandoned(build: EngineBuild) -> RefreshStatus | None:
    """For when an attempt reads the sources anyway, or nothing may. That answers any request too."""
    state, token = build.status.refresh, _token(build)
    if not (state or token):
        return None
    state = (state or RefreshStatus()).replace(job=None, seen=None, request=token, last_handled_request=token)
    return state if state.result in ("Unchanged", "Changed") else state.replace(result=None, message=None)


def is_asked(build: EngineBuild) -> bool:
    return _token(build) != (build.status.refresh.request if build.status.refresh else None)


def as_attempt(build: EngineBuild, settings: Settings) -> Attempt:
    """The running look-up, for the code that makes and follows an attempt's Job. It takes today's image."""
    state, last = build.status.refresh, build.status.attempts[-1]
    assert state
    assert state.job
    assert last.inputs
    inputs = attempts.freeze_inputs(build.spec, settings).replace(workspace_claim=last.inputs.workspace_claim)
    run_id = naming.job_name(last.run_id, REFRESH)
    return Attempt(
        number=state.look_ups, run_id=run_id, started_at=state.job.requested_at, inputs=inputs, job=state.job
    )


def question(status: EngineBuildStatus) -> LookUp:
    state = status.refresh or RefreshStatus()
    return LookUp(run_id=status.attempts[-1].run_id, seen=state.seen, asked=state.owes_answer)


def _token(build: EngineBuild) -> str | None:
    known = build.status.refresh.request if build.status.refresh else None
    return (build.metadata.annotations or {}).get(REFRESH_ANNOTATION, known)


def _follow(build: EngineBuild, state: RefreshStatus, observed: Observed, settings: Settings, now: datetime) -> Step:
    look_up, rules = as_attempt(build, settings), settings.builder.for_run(build.spec.run)
    left = rules.deadline_seconds - (now - look_up.started_at).total_seconds()
    match track(look_up, observed, rules, now):
        case Working() as working if left > 0:
            # Its pod's events wake the build, and none of its progress is worth a status write.
            wait = working.requeue_after if working.create else CONTROLLER_GRACE_SECONDS
            return Step(state, min(wait, left), create=working.create)
        case Prepared(report) if found := report.sighting:
            state = state.replace(result=found.result, message=found.message, seen=found.seen)
        case Ending(_, message):
            state = state.replace(result="Failed", message=message, seen=None)
        case _:
            message = f"No answer within {rules.deadline_seconds} s (spec.run.deadlineSeconds)."
            state = state.replace(result="Failed", message=message, seen=None)
    if state.result == "Unchanged" and _may_pass_now(build.status.attempts):
        last = build.status.attempts[-1]
        state = state.replace(
            result="Changed", message=f"Attempt {last.number} ended as {last.reason}, so another begins."
        )
    return _ended(build, state, now)


def _may_pass_now(past: list[Attempt]) -> bool:
    """A failure that the weights had no part in. Pods that wait for their peers hold GPUs, so that one has a limit."""
    last, role = past[-1], past[-1].job and past[-1].job.role
    if role not in (PREPARE, PUBLISH):
        timeouts = [each.reason == Reason.START_TIMEOUT for each in past[-_START_TIMEOUTS:]]
        return timeouts[-1] and sum(timeouts) < _START_TIMEOUTS
    return last.reason in (FAILED if role == PUBLISH else (Reason.START_TIMEOUT, Reason.RETRIES_EXHAUSTED))


def _ended(build: EngineBuild, state: RefreshStatus, now: datetime) -> Step:
    state = state.replace(job=None, checked_at=now, message=(state.message or "")[:MAX_MESSAGE])
    state = state.replace(requested=state.owes_answer)
    if not state.seen:
        state = state.replace(last_handled_request=state.request)
    if state.result == "Changed":
        return Step(state, build=True)
    build = build.replace(status=build.status.replace(refresh=state))
    due = now if is_asked(build) else next_look_up(build, now)
    return Step(state, max((due - now).total_seconds(), 1) if due else None)
