"""Which jobs to delete, so that no pod outlives its use."""

from datetime import datetime

from enginebuild_api.resources.conditions import FAILED, SUCCEEDED
from enginebuild_api.resources.status import Attempt, RefreshStatus
from enginebuild_operator.children import Job, Observed
from enginebuild_operator.decision import require_fresh
from enginebuild_operator.naming import REFRESH
from enginebuild_operator.tracking import CONTROLLER_GRACE_SECONDS, main_pod, pods_of


def finished_look_ups(state: RefreshStatus | None, observed: Observed) -> tuple[Job, ...]:
    """The status says all that their logs do."""
    running = state and state.job and state.job.name
    return tuple(job for job in observed.jobs if job.role == REFRESH and job.name != running and not job.deleting)


def jobs_to_delete(
    latest: Attempt, observed: Observed, ttl: int, now: datetime
) -> tuple[tuple[Job, ...], float | None]:
    """Also returns when to look again.

    The latest attempt's jobs stay for `ttl` seconds, for their logs, if they ended by themselves and hold nothing.
    """
    jobs = [job for job in observed.jobs if job.role != REFRESH and not job.deleting]
    delete = [job for job in jobs if job.attempt < latest.number]
    if not latest.finished_at:
        return tuple(delete), None
    age = (now - latest.finished_at).total_seconds()
    if 0 <= ttl <= age:
        return tuple(job for job in jobs if job.attempt <= latest.number), None
    grace_left = CONTROLLER_GRACE_SECONDS - age
    waits = [ttl - age] if jobs and ttl > 0 else []
    for job in (job for job in jobs if job.attempt == latest.number):
        if job.finished and not any(pod.active for pod in pods_of(observed, job.attempt, job.role)):
            continue
        if not _ended_by_itself(job, latest, observed):
            delete.append(job)
        elif grace_left > 0:
            waits.append(grace_left)
        else:
            require_fresh(observed)
            delete.append(job)
    return tuple(delete), min(waits, default=None)


def _ended_by_itself(job: Job, attempt: Attempt, observed: Observed) -> bool:
    """If so, its controller is about to mark it finished and remove its workers."""
    if attempt.reason in SUCCEEDED:
        return True
    main = main_pod(observed, job.attempt, job.role)
    return attempt.reason in FAILED and bool(main and main.state == "Ended" and not (main.disruption or main.deleting))
