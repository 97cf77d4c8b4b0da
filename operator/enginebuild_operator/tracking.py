"""Follows the one job that a running attempt waits for: is it to be created, still at work, or over?"""

from dataclasses import dataclass
from datetime import datetime

from enginebuild_api.errors import STAGE_REASONS, Reason
from enginebuild_api.resources.conditions import SUCCEEDED
from enginebuild_api.resources.results import Progress
from enginebuild_api.resources.status import Attempt, AttemptJob
from enginebuild_operator.children import Job, Observed, Pod
from enginebuild_operator.decision import require_fresh
from enginebuild_operator.naming import LAUNCHER, WORKER
from enginebuild_operator.outcomes import Ending, Prepared, ended_without_pod, interrupted, outcome_of_pods
from enginebuild_operator.settings import Builder

# How long the Job controller or mpi-operator may take over a step before that is worth saying, or acting on.
CONTROLLER_GRACE_SECONDS = 60
# A queued build is woken when it may go on, so it looks for itself only to refresh its message.
QUEUE_INTERVAL_SECONDS = 600

INSTALL_MPI_OPERATOR = (
    "Install mpi-operator with `kubectl apply --server-side -f "
    "https://raw.githubusercontent.com/kubeflow/mpi-operator/v0.8.0/deploy/v2beta1/mpi-operator.yaml`"
)


@dataclass(frozen=True, slots=True)
class Working:
    job: AttemptJob
    reason: Reason
    message: str
    requeue_after: float
    progress: Progress | None = None
    create: bool = False


def starting(record: AttemptJob, requeue_after: float, message: str | None = None, *, create: bool = False) -> Working:
    message = message or f"Starting {_kind(record)} {record.name}."
    return Working(record, _first_reason(record), message, requeue_after, create=create)


def _kind(record: AttemptJob) -> str:
    return "MPIJob" if record.role == LAUNCHER else "Job"


def _first_reason(record: AttemptJob) -> Reason:
    """A Job's role is its one stage. An MPIJob's stage is known only from its progress."""
    return STAGE_REASONS.get(record.role, Reason.STARTING)


def pods_of(observed: Observed, attempt: int, role: str) -> list[Pod]:
    """The pods of one job."""
    return observed.pods(attempt, role, WORKER) if role == LAUNCHER else observed.pods(attempt, role)


def main_pod(observed: Observed, attempt: int, role: str) -> Pod | None:
    """The pod that logs the job's progress and leaves its report."""
    return next(iter(observed.pods(attempt, role)), None)


def has_started(attempt: Attempt, observed: Observed) -> bool:
    """An MPIJob that a queue admits gets all its pods at once, so its launcher may run long before its workers."""
    assert attempt.job
    job, main = observed.job(attempt.job.name), main_pod(observed, attempt.number, attempt.job.role)
    if attempt.job.state == "Running" or (main and main.state == "Ended"):
        return True
    workers = sum(pod.state != "Pending" for pod in observed.pods(attempt.number, WORKER))
    return bool(main and main.state == "Running" and workers >= (job.workers if job else 0))


def track(attempt: Attempt, observed: Observed, rules: Builder, now: datetime) -> Working | Prepared | Ending:
    record = attempt.job
    assert record
    job, main = observed.job(record.name), main_pod(observed, attempt.number, record.role)
    pods = pods_of(observed, attempt.number, record.role)
    outcome = outcome_of_pods(main, [pod for pod in pods if pod.role == WORKER], attempt.run_id)
    start_timeout, disturbed = rules.start_timeout_seconds, isinstance(outcome, Ending) and outcome.interrupted
    if job and job.suspended and (disturbed or (record.state == "Running" and not outcome)):
        require_fresh(observed)
        return interrupted(f"{job.kind} {job.name} was preempted. {observed.surroundings.queue_message or ''}".strip())
    if outcome:
        return _concluded(outcome, record, job, main, observed, now)
    if not job or job.deleting:
        require_fresh(observed)
        if job or pods or record.state != "Requested":
            return interrupted(f"The {_kind(record)} {record.name} was deleted")
        return _not_created(record, observed, start_timeout, now)
    if job.finished or (record.state == "Running" and not main):
        require_fresh(observed)
        return ended_without_pod(job)
    if has_started(attempt, observed):
        return _running(record.replace(state="Running", running_at=record.running_at or now), observed, rules, now)
    # Creating a Job twice costs no GPU, so only an MPIJob's creation is worth a status write.
    record = record.replace(state="Created") if record.role == LAUNCHER else record
    if job.suspended:
        return _queued(record, job, observed, now)
    if attempt.queued_at:
        # The start timeout counts from admission.
        record = record.replace(requested_at=now)
    return _pending(record, job, pods, observed, start_timeout, now)


def _concluded(
    outcome: Prepared | Ending, record: AttemptJob, job: Job | None, main: Pod | None, observed: Observed, now: datetime
) -> Working | Prepared | Ending:
    if isinstance(outcome, Prepared):
        return outcome
    if outcome.reason not in SUCCEEDED:
        # Pods' events arrive in any order: a worker's removal can overtake the launcher's success that caused it.
        if not (main and main.state == "Ended"):
            require_fresh(observed)
        return outcome
    if record.role == LAUNCHER and job and not job.finished and main and main.ended_at:
        # Whoever sees Ready should find the MPIJob succeeded too, unless its controller has stopped.
        left = CONTROLLER_GRACE_SECONDS - (now - main.ended_at).total_seconds()
        if left > 0:
            message = f"Waiting for MPIJob {job.name} to finish."
            return Working(record.replace(state="Running"), Reason.VALIDATING, message, left)
    return outcome


def _not_created(record: AttemptJob, observed: Observed, start_timeout: int, now: datetime) -> Working | Ending:
    refusal, waited = observed.refusal, (now - record.requested_at).total_seconds()
    delay = _interval(waited, longest=30)
    if not refusal or refusal.name != record.name:
        return starting(record, delay, create=True)
    if refusal.kind_is_unknown:
        # Nothing is held meanwhile, so this wait has no limit.
        message = f"This cluster has no MPIJob resource. {INSTALL_MPI_OPERATOR}; the build then goes on by itself."
        return starting(record, delay, message, create=True)
    message = f"The API server refuses to create {record.name}: {refusal.message}"
    if waited >= start_timeout:
        return _timed_out(message, start_timeout)
    return starting(record, delay, message, create=True)


def _queued(record: AttemptJob, job: Job, observed: Observed, now: datetime) -> Working:
    waited = (now - job.created_at).total_seconds()
    queue = f"Kueue's queue {record.queue_name}" if record.queue_name else "a queue"
    silence = "Kueue has not taken it up. Check that it runs, with its MPIJob integration."
    why = observed.surroundings.queue_message or (silence if waited >= CONTROLLER_GRACE_SECONDS else "")
    message = f"{job.kind} {job.name} waits for admission by {queue}. {why}".strip()
    return Working(record, Reason.QUEUED, message, _interval(waited, QUEUE_INTERVAL_SECONDS))


def _pending(
    record: AttemptJob, job: Job, pods: list[Pod], observed: Observed, start_timeout: int, now: datetime
) -> Working | Ending:
    waited = (now - max(job.created_at, record.requested_at)).total_seconds()
    obstacle = next((f"Pod {pod.name} {pod.obstacle}" for pod in pods if pod.obstacle), observed.surroundings.warning)
    if waited >= start_timeout:
        require_fresh(observed)
        return _timed_out(obstacle or _silent_obstacle(job, pods), start_timeout)
    if waited >= CONTROLLER_GRACE_SECONDS:
        return starting(record, start_timeout - waited, obstacle or _silent_obstacle(job, pods))
    return starting(record, min(CONTROLLER_GRACE_SECONDS, start_timeout) - waited, obstacle)


def _silent_obstacle(job: Job, pods: list[Pod]) -> str:
    """For a job that is slow to start, when not even an Event says why."""
    if pending := next((pod for pod in pods if pod.state == "Pending"), None):
        return (
            f"Pod {pending.name} is still pulling its image or mounting its volumes. "
            f"See `kubectl describe pod {pending.name}`."
        )
    if job.state == "Unseen" and not pods:
        return (
            f"mpi-operator has not taken up MPIJob {job.name}. If it runs, see `kubectl describe mpijob {job.name}`. "
            f"If it does not: {INSTALL_MPI_OPERATOR}."
        )
    return (
        f"{job.kind} {job.name} lacks a pod, as happens when a quota or an admission policy refuses one. "
        "See `kubectl get events --field-selector type=Warning`."
    )


def _running(record: AttemptJob, observed: Observed, rules: Builder, now: datetime) -> Working | Ending:
    progress, longest = observed.progress, rules.silence_timeout_seconds
    silent_since = observed.last_output_at and max(observed.last_output_at, record.running_at or now)
    if silent_since and (now - silent_since).total_seconds() >= longest:
        what = f"The {progress.stage} stage" if progress else f"The {record.role} pod"
        message = f"{what} logged nothing for {longest} s (spec.run.silenceTimeoutSeconds)."
        return Ending(Reason.DEADLINE_EXCEEDED, message)
    delay = _interval((now - record.requested_at).total_seconds(), longest=15)
    reason = _first_reason(record)
    if not progress:
        return Working(record, reason, f"The {record.role} pod is running.", delay)
    message = progress.message or f"Running the {progress.stage} stage."
    return Working(record, STAGE_REASONS.get(progress.stage, reason), message, delay, progress)


def _timed_out(obstacle: str, start_timeout: int) -> Ending:
    return Ending(
        Reason.START_TIMEOUT, f"Not started within {start_timeout} s (spec.run.startTimeoutSeconds). {obstacle}"
    )


def _interval(waited: float, longest: float) -> float:
    """The polling interval grows with the time waited."""
    return min(max(waited / 10, 2), longest)
