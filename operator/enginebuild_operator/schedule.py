"""When a build's sources are next looked at. Each build has its own place in the interval, taken from its uid."""

from datetime import UTC, datetime, timedelta

from enginebuild_api.hashing import key_of
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.status import RefreshStatus

# The longest that a change must rest, and the time over which look-ups that are overdue are spread.
SETTLING_SECONDS = 300
_AFTER_FAILURE_SECONDS = 900
# A look-up is still on time for this share of the period.
_LATE = 0.1


def next_look_up(build: EngineBuild, now: datetime) -> datetime | None:
    """For a build whose attempt has ended."""
    interval, last = build.spec.refresh.seconds, build.status.refresh or RefreshStatus()
    ended = build.status.attempts[-1].finished_at
    assert ended
    times = [_slot_after(build, max(ended, last.checked_at or ended), interval)] if interval else []
    if last.checked_at and (pause := _pause_after(last, interval)):
        # A slot that came sooner would show too little of whether the files have come to rest.
        times = [*(times if last.result == "Failed" else ()), last.checked_at + timedelta(seconds=pause)]
    if not times:
        return None
    period = min(interval or SETTLING_SECONDS, SETTLING_SECONDS)
    on_time = now - timedelta(seconds=_LATE * period)
    # After an outage, or an edit that gives many builds an interval, they would all be due together.
    return min(times) if min(times) >= on_time else _slot_after(build, on_time, period)


def _pause_after(last: RefreshStatus, interval: int | None) -> int | None:
    if last.result == "Settling":
        return min((interval or 2 * SETTLING_SECONDS) // 2, SETTLING_SECONDS)
    if last.result == "Incomplete":
        longest = SETTLING_SECONDS if last.owes_answer or not interval else interval
        return min(interval * 3 // 4, longest) if interval else longest
    return _AFTER_FAILURE_SECONDS if last.result == "Failed" and interval else None


def _slot_after(build: EngineBuild, moment: datetime, period: int) -> datetime:
    seconds, phase = int(moment.timestamp()), int(key_of(build.metadata.uid), 16)
    return datetime.fromtimestamp(seconds + period - (seconds - phase) % period, UTC)
