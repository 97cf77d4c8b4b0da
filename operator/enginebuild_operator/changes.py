"""The Events and metrics that follow from a change of status."""

from dataclasses import dataclass

from enginebuild_api.errors import Reason
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.status import Attempt, Condition, EngineBuildStatus, RefreshStatus, ready_of
from enginebuild_operator.reconcile import SUPERSEDED


@dataclass(frozen=True, slots=True)
class Event:
    reason: str
    message: str
    warning: bool = False


def events(old: EngineBuildStatus, new: EngineBuildStatus) -> list[Event]:
    found = [Event(SUPERSEDED, a.message or "") for a in newly_ended(old, new) if a.reason == SUPERSEDED]
    before, after = old.refresh or RefreshStatus(), new.refresh or RefreshStatus()
    if after.result == "Changed" and after.checked_at != before.checked_at:
        found.append(Event("Refreshing", after.message or ""))
    if after.result == "Failed" and before.result != "Failed":
        found.append(Event("RefreshFailed", after.message or "", warning=True))
    if new.warnings and not old.warnings:
        found += [Event("BuildWarning", warning, warning=True) for warning in new.warnings]
    if ready := _new_ready(old, new):
        found.append(Event(ready.reason, ready.message, warning=ready.reason in {*FAILED, Reason.RETRY_BACKOFF}))
    return found


def endings(old: EngineBuildStatus, new: EngineBuildStatus) -> list[str]:
    """The reason of each attempt that no retry follows, and of a spec that was refused before one could begin."""
    reasons = [attempt.reason for attempt in newly_ended(old, new) if attempt.reason and not attempt.retry_at]
    ready = _new_ready(old, new)
    if ready and ready.reason == Reason.INVALID_SPEC and ready.reason not in reasons:
        reasons.append(ready.reason)
    return reasons


def finished_stages(old: EngineBuildStatus, new: EngineBuildStatus) -> dict[str, float]:
    known = old.metrics.stage_seconds if old.metrics else {}
    seconds = new.metrics.stage_seconds if new.metrics else {}
    return {stage: time for stage, time in seconds.items() if stage not in known}


def newly_ended(old: EngineBuildStatus, new: EngineBuildStatus) -> list[Attempt]:
    known = {attempt.number for attempt in old.attempts if attempt.finished_at}
    return [attempt for attempt in new.attempts if attempt.finished_at and attempt.number not in known]


def _new_ready(old: EngineBuildStatus, new: EngineBuildStatus) -> Condition | None:
    before, after = ready_of(old.conditions), ready_of(new.conditions)
    same_attempt = [a.number for a in old.attempts[-1:]] == [a.number for a in new.attempts[-1:]]
    return None if before and after and before.reason == after.reason and same_attempt else after
