"""Whether an attempt that ended is followed by another, and when; and the time spent against the deadline."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from enginebuild_api.advice import ADVICE
from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import Failure
from enginebuild_api.resources.status import Attempt, EngineBuildStatus, Retries
from enginebuild_operator.outcomes import Ending
from enginebuild_operator.settings import Builder

# An attempt's reason, and never a condition's.
INTERRUPTED = "Interrupted"

_LONGEST_BACKOFF_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Retry:
    reason: str
    at: datetime
    counts: Retries


def after(ending: Ending, status: EngineBuildStatus, rules: Builder, now: datetime) -> Retry | Ending:
    """The retry that follows the running attempt's ending, or how the build ends."""
    diagnosis, counts = ending.diagnosis(), status.retries or Retries()
    cause = INTERRUPTED if ending.interrupted else ending.reason.value
    if ending.interrupted:
        used, allowed, field = counts.interruptions, rules.max_interruptions, "maxInterruptions"
        counts = counts.replace(interruptions=used + 1)
    elif diagnosis and diagnosis.retryable and rules.max_retries:
        used, allowed, field = counts.failures, rules.max_retries, "maxRetries"
        counts = counts.replace(failures=used + 1)
    else:
        return ending
    if used >= allowed:
        return _exhausted(ending, cause, f"spec.run.{field} is {allowed}")
    delay = min(rules.retry_backoff_seconds * 2**used, max(_LONGEST_BACKOFF_SECONDS, rules.retry_backoff_seconds))
    return Retry(cause, now + timedelta(seconds=delay), counts)


def _exhausted(ending: Ending, cause: str, limit: str) -> Ending:
    reason = Reason.RETRIES_EXHAUSTED
    message = f"No retry is left ({limit}). The last attempt ended as {cause}: {ending.message}"
    diagnosis = ending.diagnosis()
    known = diagnosis.dump() if diagnosis and not ending.interrupted else {}
    failure = {"remedy": ADVICE[reason].remedy, **known, "reason": reason, "message": message, "retryable": True}
    return replace(ending, reason=reason, message=message, failure=Failure.model_validate(failure))


def backoff_message(attempt: Attempt) -> str:
    cause = f"Attempt {attempt.number} ended as {attempt.reason}: {attempt.message}"
    return f"Retrying at {attempt.retry_at:%H:%M:%S} UTC. {cause}"


def spent_seconds(retries: Retries | None, attempt: Attempt, now: datetime) -> int:
    """What the build has used of its deadline. Time in a queue or a back-off does not count."""
    own = ((attempt.finished_at or attempt.queued_at or now) - attempt.started_at).total_seconds()
    return (retries.spent_seconds if retries else 0) + int(own) - (attempt.queued_seconds or 0)


def with_queue_clock(attempt: Attempt, now: datetime, *, queued: bool) -> Attempt:
    if queued:
        return attempt.replace(queued_at=attempt.queued_at or now)
    if not attempt.queued_at:
        return attempt
    seconds = (attempt.queued_seconds or 0) + int((now - attempt.queued_at).total_seconds())
    return attempt.replace(queued_at=None, queued_seconds=seconds)
