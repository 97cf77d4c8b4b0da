"""How a job ended, judged from its pods' reports and from what Kubernetes says about them."""

from dataclasses import dataclass, replace

from enginebuild_api.advice import ADVICE
from enginebuild_api.diagnosis import diagnose_exit, diagnose_text
from enginebuild_api.errors import Reason
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.report import Failure, Report, decode_report
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.results import Diagnosis
from enginebuild_operator.children import Job, Pod
from enginebuild_operator.naming import PREPARE, REFRESH

# A pod that is killed, or loses a peer, can only report one of these. What Kubernetes saw then says more.
_SYMPTOMS = (Reason.BUILD_FAILED, Reason.COMMUNICATION_FAILED)
_LOG_TAIL = 600
# How sshd exits on SIGTERM or SIGKILL, as when its node restarts.
_STOPPED = (0, 137, 143)


@dataclass(frozen=True, slots=True)
class Prepared:
    report: Report


@dataclass(frozen=True, slots=True)
class Ending:
    reason: Reason
    message: str
    report: Report | None = None
    # The operator's own finding, for a pod that left no report.
    failure: Failure | None = None
    # Whether the cluster caused it, and not the build.
    interrupted: bool = False

    def diagnosis(self) -> Diagnosis | None:
        if self.reason not in FAILED:
            return None
        failure = self.failure or (self.report and self.report.failure)
        if not failure or failure.reason is not self.reason:
            failure = Failure(reason=self.reason, message=self.message)
        return failure.diagnosis()


def outcome_of_pods(main: Pod | None, workers: list[Pod], run_id: str) -> Prepared | Ending | None:
    """None while the pods may still succeed. `main` is the prepare pod or the launcher."""
    if not main or main.state != "Ended":
        return _outside_cause([main, *workers] if main else workers) or _worker_exit(workers)
    outcome = _reported(main, run_id)
    if isinstance(outcome, Ending) and outcome.reason in _SYMPTOMS:
        # mpi-operator deletes the workers of a failed launcher, so their deletion is no cause.
        cause = _outside_cause([main, *(pod for pod in workers if pod.disruption or pod.out_of_memory)])
        if cause:
            return replace(cause, report=outcome.report)
    return outcome


def ended_without_pod(job: Job) -> Ending:
    if job.state == "Failed":
        return interrupted(f"{job.kind} {job.name} failed: {job.message}")
    return interrupted(f"The pod of {job.kind} {job.name} was removed before its report was read")


def interrupted(what: str) -> Ending:
    """An ending that is not the build's own fault."""
    return Ending(Reason.BUILD_FAILED, f"{what.rstrip('.')}.", interrupted=True)


def _is_dns_race(failure: Failure) -> bool:
    """The peers were not there yet: no rank of the build had run."""
    unresolved = "resolve hostname" in (failure.evidence or "")
    return failure.reason is Reason.COMMUNICATION_FAILED and (failure.stage == "start" or unresolved)


def _reported(pod: Pod, run_id: str) -> Prepared | Ending:
    report = decode_report(pod.termination_message)
    if not report or report.run_id != run_id:
        return _without_report(pod, run_id)
    if pod.role in (PREPARE, REFRESH) and report.outcome == "Prepared" and not report.failure and pod.exit_code == 0:
        return Prepared(report)
    reason, message = report.verdict()
    if report.failure:
        # Only a validated artifact means success, whatever reason a failure claims.
        reason = reason if reason in FAILED else Reason.BUILD_FAILED
        return Ending(reason, message, report, interrupted=_is_dns_race(report.failure))
    if pod.exit_code != 0:
        return Ending(Reason.BUILD_FAILED, f"Pod {pod.name} reported {report.outcome} but exited with {pod.exit_code}.")
    return Ending(reason, message, report)


def _without_report(pod: Pod, run_id: str) -> Ending:
    start = f"Pod {pod.name} exited with {pod.exit_code}"
    logs = f"See `kubectl logs {pod.name}`, and runs/{run_id} in the workspace."
    if pod.termination_message.lstrip().startswith("{"):
        return Ending(
            Reason.BUILD_FAILED,
            f"{start}, and its report is unreadable or not this attempt's. "
            f"Check that the builder image is of the operator's release. {logs}",
        )
    found = diagnose_exit(pod.exit_code, diagnose_text(pod.termination_message))
    failure = found.replace(message=f"{start} and left no report. {found.message} {logs}")
    output = f" Its last output: {_last_output(pod)}" if not found.evidence else ""
    return Ending(failure.reason, failure.text() + output, failure=failure)


def _last_output(pod: Pod) -> str:
    return redact(pod.termination_message.strip())[-_LOG_TAIL:] or "(none)"


def _outside_cause(pods: list[Pod]) -> Ending | None:
    for pod in pods:
        if pod.out_of_memory:
            reason = Reason.HOST_OUT_OF_MEMORY
            return Ending(reason, f"Pod {pod.name} ran out of memory (OOMKilled). {ADVICE[reason].remedy}")
    for pod in pods:
        # A pod that is only marked for disruption may yet be spared.
        if pod.disruption and not pod.active:
            return interrupted(f"Pod {pod.name} was stopped: {pod.disruption}")
    return next((interrupted(f"Pod {pod.name} was deleted") for pod in pods if pod.deleting), None)


def _worker_exit(workers: list[Pod]) -> Ending | None:
    """mpi-operator sets no condition for this: the MPIJob would wait for ever."""
    for pod in workers:
        if pod.state == "Ended":
            message = f"Worker {pod.name} exited with {pod.exit_code}."
            if pod.exit_code in _STOPPED:
                return interrupted(message)
            message += (
                f" A build of several pods needs the sshd of the builder images. Its last output: {_last_output(pod)}"
            )
            failure = Failure(reason=Reason.COMMUNICATION_FAILED, message=message, retryable=False)
            return Ending(failure.reason, message, failure=failure)
    return None
