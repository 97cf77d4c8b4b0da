"""A set's status from the state of its members, for the operator and for `enginebuild run`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from enginebuild_api.errors import Reason
from enginebuild_api.resources.conditions import derive_conditions
from enginebuild_api.resources.sets import MAX_LISTED_FAILURES, EngineBuildSet, EngineBuildSetStatus, MemberFailure

_MAX_FAILURE_MESSAGE = 500

Phase = Literal["pending", "running", "succeeded", "failed", "suspended"]


@dataclass(frozen=True, slots=True)
class State:
    phase: Phase
    # Of a failure.
    reason: str = ""
    message: str = ""


PENDING, RUNNING = State("pending"), State("running")


def ended_in(ready: str, reason: str, message: str) -> State:
    """From the status, reason and message of a build's Ready condition."""
    if ready != "False":
        return State("succeeded") if ready == "True" else RUNNING
    return State("suspended") if reason == Reason.SUSPENDED else failed(reason, message)


def failed(reason: str, message: str) -> State:
    return State("failed", reason, message[:_MAX_FAILURE_MESSAGE])


def is_stopped(build_set: EngineBuildSet, states: Mapping[str, State]) -> bool:
    return build_set.spec.stop_on_failure and any(state.phase == "failed" for state in states.values())


def summarize(build_set: EngineBuildSet, states: Mapping[str, State], now: datetime) -> EngineBuildSetStatus:
    """`states` has every member, by name."""
    counts = Counter(state.phase for state in states.values())
    failures = [
        MemberFailure(name=name, reason=state.reason, message=state.message)
        for name, state in states.items()
        if state.phase == "failed"
    ]
    others = [f"{counts[phase]} {phase}" for phase in ("running", "pending", "suspended", "failed") if counts[phase]]
    message = ", ".join([f"{counts['succeeded']} of {len(states)} succeeded", *others]) + "."
    held = bool(counts["pending"]) and is_stopped(build_set, states)
    if held:
        message += " No more start, because of spec.stopOnFailure."
    if failures:
        message += f" {failures[0].name} ({failures[0].reason}): {failures[0].message}"
    if counts["running"] or (counts["pending"] and not held):
        reason = Reason.BUILDING
    else:
        reason = Reason.BUILD_FAILED if failures else Reason.SUSPENDED if counts["suspended"] else Reason.BUILT
    status = in_state(build_set.status, build_set.metadata.generation, reason, message, now)
    by_phase = {phase: counts[phase] for phase in get_args(Phase)}
    return status.replace(total=len(states), failures=failures[:MAX_LISTED_FAILURES], **by_phase)


def in_state(
    old: EngineBuildSetStatus, generation: int, reason: Reason, message: str, now: datetime
) -> EngineBuildSetStatus:
    """Without counts."""
    conditions = derive_conditions(
        reason, message, artifact=None, generation=generation, now=now, previous=old.conditions
    )
    return EngineBuildSetStatus(conditions=conditions, observed_generation=generation)
