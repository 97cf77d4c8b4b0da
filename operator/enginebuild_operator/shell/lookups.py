"""What is too plentiful to watch, looked up for the builds that need it. A look-up that fails holds nothing up."""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime

from enginebuild_api.redaction import redact
from enginebuild_api.report import last_progress
from enginebuild_api.resource import EngineBuild
from enginebuild_api.spec import EngineBuildSpec
from enginebuild_api.status import Attempt
from enginebuild_operator.attempts import effective_spec
from enginebuild_operator.children import Body, Job, Observed, Pod, Surroundings
from enginebuild_operator.naming import PREPARE
from enginebuild_operator.pods import node_selector
from enginebuild_operator.policy import claims
from enginebuild_operator.reconcile import running_attempt
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.kube import REQUEST_ERRORS, Kube
from enginebuild_operator.tracking import main_pod, pods_of

logger = logging.getLogger(__name__)

# Many builds ask about the same claim or GPU.
_REMEMBER_SECONDS = 4
# A job that starts within this time needs no explanation.
_PATIENCE_SECONDS = 4
# The Events that tell what no status does. Others, such as mpi-operator's conflicts, are noise.
_OBSTACLES = (
    "FailedCreate",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
    "MPIJobFailed",
    "ValidationError",
)
_NEVER = datetime.fromtimestamp(0, UTC)


class Lookups:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube, self._settings = kube, settings
        self._answers: dict[str, list[Body] | None] = {}
        self._forget_at = 0.0

    async def added_to(self, observed: Observed, build: EngineBuild) -> Observed:
        attempt, namespace = running_attempt(build.status), build.metadata.namespace
        if not (attempt and attempt.job and attempt.inputs and namespace) or attempt.job.state == "Held":
            return observed
        job, main = observed.job(attempt.job.name), main_pod(observed, attempt.number, attempt.job.role)
        if job and job.suspended:
            return replace(observed, surroundings=Surroundings(queue_message=await self._queue_message(job)))
        started = attempt.job.state == "Running" or bool(main and main.state != "Pending")
        if attempt.job.role == PREPARE or not started:
            found = await self._prerequisites(effective_spec(build.spec, attempt.inputs), namespace)
            if job and not started:
                found = replace(found, warning=await self._warning(job, attempt, observed))
            observed = replace(observed, surroundings=found)
        return await self._with_log(observed, main) if main and main.state == "Running" else observed

    async def _with_log(self, observed: Observed, pod: Pod) -> Observed:
        log = await self._kube.log_tail(pod.namespace, pod.name)
        if log is None:
            return observed
        lines = [line.partition(" ") for line in log.split("\n") if line]
        try:
            last_output_at = datetime.fromisoformat(lines[-1][0]) if lines else _NEVER
        except ValueError:
            last_output_at = None
        progress = last_progress("\n".join(text for _, _, text in lines))
        return replace(observed, progress=progress, last_output_at=last_output_at)

    async def _prerequisites(self, spec: EngineBuildSpec, namespace: str) -> Surroundings:
        found = {
            claim: await self._find("PersistentVolumeClaim", namespace, fieldSelector=f"metadata.name={claim}")
            for claim in claims(spec).values()
        }
        selector = ",".join(f"{key}={value}" for key, value in node_selector(spec, self._settings).items())
        # A namespaced operator has no right to see nodes. The scheduler then says the same, once there is a pod.
        ask = spec.gpus and selector and not self._settings.watch_namespaces
        nodes = await self._find("Node", None, labelSelector=selector, limit="1") if ask else None
        return Surroundings(
            missing_claims=frozenset(claim for claim, items in found.items() if items == []),
            access_modes={claim: items[0]["spec"]["accessModes"] for claim, items in found.items() if items},
            unmatched_selector=selector if nodes == [] else None,
        )

    async def _warning(self, job: Job, attempt: Attempt, observed: Observed) -> str | None:
        pods = pods_of(observed, attempt.number, job.role)
        if (datetime.now(UTC) - job.created_at).total_seconds() < _PATIENCE_SECONDS or any(p.obstacle for p in pods):
            return None
        jobs = [job.name] if job.kind == "Job" else [job.name, f"{job.name}-launcher"]
        for name in [pod.name for pod in pods if pod.state == "Pending"][:1] or jobs:
            events = await self._find("Event", job.namespace, fieldSelector=f"type=Warning,involvedObject.name={name}")
            if telling := [event for event in events or [] if event.get("reason") in _OBSTACLES]:
                event = max(telling, key=lambda event: event["metadata"]["creationTimestamp"])
                return redact(f"{event['involvedObject']['kind']} {name}: {event['reason']}: {event.get('message')}")
        return None

    async def _queue_message(self, job: Job) -> str | None:
        workloads = await self._find("Workload", job.namespace, labelSelector=f"kueue.x-k8s.io/job-uid={job.uid}")
        for workload in workloads or []:
            conditions = {
                (item["type"], item["status"]): item for item in workload.get("status", {}).get("conditions", [])
            }
            found = conditions.get(("Evicted", "True")) or conditions.get(("QuotaReserved", "False"))
            return str(found["message"]) if found else f"Workload {workload['metadata']['name']} is pending."
        return None

    async def _find(self, kind: str, namespace: str | None, **query: str) -> list[Body] | None:
        """None if there is no telling."""
        if time.monotonic() > self._forget_at:
            self._answers, self._forget_at = {}, time.monotonic() + _REMEMBER_SECONDS
        question = repr((kind, namespace, query))
        if question in self._answers:
            return self._answers[question]
        try:
            answer = await self._kube.find(kind, namespace, query)
        except REQUEST_ERRORS as error:
            logger.debug("Cannot look up %s: %r", question, error)
            answer = None
        self._answers[question] = answer
        return answer
