"""How a job ended, judged from its pods' reports and from what Kubernetes says about them."""

from dataclasses import dataclass

from enginebuild_api.conditions import FAILED
from enginebuild_api.reasons import Reason
from enginebuild_api.report import Report, decode_report
from enginebuild_operator.children import Job, Pod
from enginebuild_operator.naming import PREPARE

# A pod that is killed, or loses a peer, can only report one of these. What Kubernetes saw then says more.
_SYMPTOMS = (Reason.BUILD_FAILED, Reason.COMMUNICATION_FAILED)
_LOG_TAIL = 600


@dataclass(frozen=True, slots=True)
class Prepared:
    report: Report


@dataclass(frozen=True, slots=True)
class Ending:
    reason: Reason
    message: str
    report: Report | None = None


def outcome_of_pods(main: Pod | None, workers: list[Pod], run_id: str) -> Prepared | Ending | None:
    """None while the pods may still succeed. `main` is the prepare pod or the launcher."""
    if not main or main.state != "Ended":
        return _outside_cause([main, *workers] if main else workers) or _worker_exit(workers)
    outcome = _reported(main, run_id)
    if isinstance(outcome, Ending) and outcome.reason in _SYMPTOMS:
        # mpi-operator deletes the workers of a failed launcher, so their deletion is no cause.
        cause = _outside_cause([main, *(pod for pod in workers if pod.disruption or pod.out_of_memory)])
        if cause:
            return Ending(cause.reason, cause.message, outcome.report)
    return outcome


def ended_without_pod(job: Job) -> Ending:
    if job.state == "Failed":
        return interrupted(f"{job.kind} {job.name} failed: {job.message}")
    return interrupted(f"The pod of {job.kind} {job.name} was removed before its report was read")


def interrupted(what: str) -> Ending:
    """An ending that is not the build's own fault."""
    return Ending(Reason.BUILD_FAILED, f"{what.rstrip('.')}. Edit the spec, or suspend and resume it, to try again.")


def _reported(pod: Pod, run_id: str) -> Prepared | Ending:
    report = decode_report(pod.termination_message)
    if not report or report.run_id != run_id:
        return Ending(Reason.BUILD_FAILED, _without_report(pod, run_id))
    if pod.role == PREPARE and report.outcome == "Prepared" and not report.failure and pod.exit_code == 0:
        return Prepared(report)
    reason, message = report.verdict()
    if report.failure:
        # Only a validated artifact means success, whatever reason a failure claims.
        return Ending(reason if reason in FAILED else Reason.BUILD_FAILED, message, report)
    if pod.exit_code != 0:
        return Ending(Reason.BUILD_FAILED, f"Pod {pod.name} reported {report.outcome} but exited with {pod.exit_code}.")
    return Ending(reason, message, report)


def _without_report(pod: Pod, run_id: str) -> str:
    start = f"Pod {pod.name} exited with {pod.exit_code}"
    logs = f"See `kubectl logs {pod.name}`, and runs/{run_id} in the workspace."
    text = pod.termination_message.strip()
    if text.startswith("{"):
        return (
            f"{start}, and its report is unreadable or not this attempt's. "
            f"Check that the builder image is of the operator's release. {logs}"
        )
    return f"{start} and left no report. {logs}" + (f" Its last output: {text[-_LOG_TAIL:]}" if text else "")


def _outside_cause(pods: list[Pod]) -> Ending | None:
    for pod in pods:
        if pod.out_of_memory:
            return Ending(
                Reason.HOST_OUT_OF_MEMORY,
                f"Pod {pod.name} ran out of memory. Raise its memory in the chart value builder.resources, "
                "or put fewer ranks in a pod with spec.gpu.perNode.",
            )
    for pod in pods:
        # A pod that is only marked for disruption may yet be spared.
        if pod.disruption and not pod.active:
            return interrupted(f"Pod {pod.name} was stopped: {pod.disruption}")
    return next((interrupted(f"Pod {pod.name} was deleted") for pod in pods if pod.deleting), None)


def _worker_exit(workers: list[Pod]) -> Ending | None:
    """mpi-operator sets no condition for this: the MPIJob would wait for ever."""
    for pod in workers:
        if pod.state == "Ended":
            return Ending(
                Reason.COMMUNICATION_FAILED,
                f"Worker {pod.name} exited with {pod.exit_code}. A build of several pods needs the sshd of the builder "
                f"images. Its last output: {pod.termination_message.strip()[-_LOG_TAIL:] or '(none)'}",
            )
    return None
