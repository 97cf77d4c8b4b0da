"""What is too plentiful to watch, looked up for the builds that need it. A look-up that fails holds nothing up."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from enginebuild_api.redaction import redact
from enginebuild_api.report import last_progress
from enginebuild_api.resource import EngineBuild
from enginebuild_api.spec import EngineBuildSpec
from enginebuild_api.status import Attempt
from enginebuild_operator.attempts import effective_spec
from enginebuild_operator.children import Job, Observed, Pod, Surroundings
from enginebuild_operator.naming import PREPARE
from enginebuild_operator.pods import node_selector
from enginebuild_operator.policy import claims
from enginebuild_operator.reconcile import running_attempt
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.kube import REQUEST_ERRORS, Kube
from enginebuild_operator.shell.survey import Question, Survey
from enginebuild_operator.tracking import main_pod, pods_of

logger = logging.getLogger(__name__)

# The Events that tell what no status does. Others, such as mpi-operator's conflicts, are noise.
_OBSTACLES = (
    "FailedCreate",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
    "MPIJobFailed",
    "ValidationError",
)
# A pod's status tells why it is not scheduled, and there may be such an Event for each of thousands.
_WARNINGS = "type=Warning,reason!=FailedScheduling"
_NEVER = datetime.fromtimestamp(0, UTC)

# Survey.ask, for one build.
_Ask = Callable[..., Awaitable[tuple[Any, ...] | None]]


class Lookups:
    def __init__(self, kube: Kube, survey: Survey, settings: Settings) -> None:
        self._kube, self._survey, self._settings = kube, survey, settings

    async def added_to(self, observed: Observed, build: EngineBuild, key: str) -> Observed:
        attempt, namespace = running_attempt(build.status), build.metadata.namespace
        if not (attempt and attempt.job and attempt.inputs and namespace) or attempt.job.state == "Held":
            return observed
        job, main = observed.job(attempt.job.name), main_pod(observed, attempt.number, attempt.job.role)
        if job and job.suspended:
            return replace(observed, surroundings=Surroundings(queue_message=await self._queue_message(job)))
        started = attempt.job.state == "Running" or bool(main and main.state != "Pending")
        if attempt.job.role == PREPARE or not started:
            ask = partial(self._survey.ask, key, attempt.job.requested_at)
            found = await self._prerequisites(ask, effective_spec(build.spec, attempt.inputs), namespace)
            if job and not started:
                found = replace(found, warning=await self._warning(ask, job, attempt, observed))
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

    async def _prerequisites(self, ask: _Ask, spec: EngineBuildSpec, namespace: str) -> Surroundings:
        modes = {}
        for claim in claims(spec).values():
            if answer := await ask(Question(self._access_modes, (namespace, claim)), claim):
                modes[claim] = answer[0]
        selector = ",".join(f"{key}={value}" for key, value in node_selector(spec, self._settings).items())
        # A namespaced operator has no right to see nodes. The scheduler then says the same, once there is a pod.
        may_ask = spec.gpus and selector and not self._settings.watch_namespaces
        unmatched = may_ask and await ask(Question(self._any_node, (selector,)), selector) == (False,)
        return Surroundings(
            missing_claims=frozenset(claim for claim, found in modes.items() if found is None),
            access_modes={claim: found for claim, found in modes.items() if found},
            unmatched_selector=selector if unmatched else None,
        )

    async def _warning(self, ask: _Ask, job: Job, attempt: Attempt, observed: Observed) -> str | None:
        pods = pods_of(observed, attempt.number, job.role)
        if any(pod.obstacle for pod in pods):
            return None
        jobs = [job.name] if job.kind == "Job" else [job.name, f"{job.name}-launcher"]
        names = [pod.name for pod in pods if pod.state == "Pending"][:1] or jobs
        # The API server reads all of a namespace's Events for this, whichever of them are asked for.
        warnings = await ask(Question(self._warnings, (job.namespace,)), *names, fresh=False)
        return next(map(redact, filter(None, warnings or ())), None)

    async def _access_modes(self, namespace: str, claim: str) -> dict[str, list[str]]:
        found = await self._kube.find("PersistentVolumeClaim", namespace, {"fieldSelector": f"metadata.name={claim}"})
        return {claim: found[0]["spec"]["accessModes"]} if found else {}

    async def _any_node(self, selector: str) -> dict[str, bool]:
        return {selector: bool(await self._kube.find("Node", None, {"labelSelector": selector, "limit": "1"}))}

    async def _warnings(self, namespace: str) -> dict[str, str]:
        """The latest obstacle of each object."""
        found = []
        async for page in self._kube.pages("Event", namespace, fields=_WARNINGS):
            for event in (event for event in page["items"] if event.get("reason") in _OBSTACLES):
                kind, name = (event["involvedObject"].get(field, "") for field in ("kind", "name"))
                text = f"{kind} {name}: {event['reason']}: {event.get('message')}"
                found.append((event["metadata"]["creationTimestamp"], name, text))
        return {name: text for _, name, text in sorted(found)}

    async def _queue_message(self, job: Job) -> str | None:
        query = {"labelSelector": f"kueue.x-k8s.io/job-uid={job.uid}"}
        try:
            workloads = await self._kube.find("Workload", job.namespace, query)
        except REQUEST_ERRORS as error:
            logger.debug("Cannot look up the Workload of %s/%s: %r", job.namespace, job.name, error)
            return None
        for workload in workloads:
            conditions = {
                (item["type"], item["status"]): item for item in workload.get("status", {}).get("conditions", [])
            }
            found = conditions.get(("Evicted", "True")) or conditions.get(("QuotaReserved", "False"))
            return str(found["message"]) if found else f"Workload {workload['metadata']['name']} is pending."
        return None
