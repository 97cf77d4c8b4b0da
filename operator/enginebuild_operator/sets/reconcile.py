"""From a set and its children to what must be done. Pure, and the same however often it is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from enginebuild_api.errors import Reason
from enginebuild_api.resources.sets import EngineBuildSet, EngineBuildSetStatus
from enginebuild_api.resources.sets.expansion import Member
from enginebuild_api.resources.sets.summary import PENDING, RUNNING, State, failed, in_state, is_stopped, summarize
from enginebuild_operator.sets.children import Child, retry_token

REFUSAL_RETRY = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Refusal:
    """The API server would not take a member: its name is taken, a quota is used up, or a policy forbids it."""

    digest: str
    message: str
    at: datetime


@dataclass(frozen=True, slots=True)
class SetPlan:
    # As things stand before the actions.
    status: EngineBuildSetStatus
    delete: Sequence[Child] = ()
    # Each with its child, if it has one to update.
    write: Sequence[tuple[Member, Child | None]] = ()
    requeue_after: float | None = None


def reconcile_set(
    build_set: EngineBuildSet,
    members: Sequence[Member],
    children: Mapping[str, Child],
    refusals: Mapping[str, Refusal],
    now: datetime,
) -> SetPlan:
    """`children` and `refusals` are by name."""
    retry = retry_token(build_set.metadata)
    due = [m for m in members if not m.problems and _needs_write(m, children.get(m.name), retry)]
    refused = {m.name: refusals[m.name] for m in due if m.name in refusals and refusals[m.name].digest == m.digest}
    states = {member.name: _state(member, children.get(member.name)) for member in members}
    busy = {name for name, child in children.items() if name in states and child.state == RUNNING}
    states |= {member.name: PENDING for member in due if member.name not in busy}
    states |= {name: failed(Reason.INVALID_SPEC, refusal.message) for name, refusal in refused.items()}

    room, stopped = build_set.spec.max_parallel - len(busy), is_stopped(build_set, states)
    write, waits = [], []
    for member in due:
        child, refusal = children.get(member.name), refused.get(member.name)
        if refusal and now < refusal.at + REFUSAL_RETRY:
            waits.append((refusal.at + REFUSAL_RETRY - now).total_seconds())
        elif member.name in busy or member.spec.get("suspend"):
            # Neither adds work, and to wait would leave GPUs on a spec that nobody wants.
            write.append((member, child))
        elif room > 0 and (refusal or not stopped):
            write.append((member, child))
            room -= 1
    delete = [child for name, child in children.items() if name not in states and not child.deleting]
    return SetPlan(summarize(build_set, states, now), delete, write, min(waits, default=None))


def reconcile_invalid_set(
    status: EngineBuildSetStatus, generation: int, problem: str, children: Mapping[str, Child], now: datetime
) -> SetPlan:
    """No member is touched. A set that was finished under a release with other limits stays Ready while they do."""
    succeeded = sum(child.state.phase == "succeeded" for child in children.values())
    if status.observed_generation == generation and status.total == status.succeeded == succeeded:
        return SetPlan(status)
    return SetPlan(in_state(status, generation, Reason.INVALID_SPEC, problem, now))


def _needs_write(member: Member, child: Child | None, retry: str | None) -> bool:
    if not child or child.deleting:
        return not child
    asked_again = child.state.phase == "failed" and retry not in (None, child.applied.retry)
    return child.applied.digest != member.digest or asked_again


def _state(member: Member, child: Child | None) -> State:
    """A member that an edit made invalid keeps its child as it was."""
    if member.problems:
        return failed(Reason.INVALID_SPEC, "; ".join(member.problems))
    return child.state if child else PENDING
