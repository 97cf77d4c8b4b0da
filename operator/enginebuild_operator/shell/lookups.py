"""Reads logs, claims, nodes and Events on demand, as there are too many to watch. A failed read blocks no build."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.report import last_progress
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.status import Attempt
from enginebuild_operator.attempts import effective_spec
from enginebuild_operator.children import Job, Observed, Pod, Surroundings
from enginebuild_operator.naming import PREPARE
from enginebuild_operator.pods import node_selector
from enginebuild_operator.policy import claims
from enginebuild_operator.reconcile import running_attempt
from enginebuild_operator.settings import Settings
from enginebuild_operator.shell.kube import REQUEST_ERRORS, Kube
from enginebuild_operator.shell.survey import Question, Survey
from enginebuild_operator.tracking import has_started, main_pod, pods_of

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
# The operators of a node selector's terms, as a label selector spells them.
_OPERATORS = {
    "In": "{} in ({})",
    "NotIn": "{} notin ({})",
    "Exists": "{}",
    "DoesNotExist": "!{}",
    "Gt": "{}>{}",
    "Lt": "{}<{}",
}

# Survey.ask, for one build.
_Ask = Callable[..., Awaitable[tuple[Any, ...] | None]]


@dataclass(frozen=True, slots=True)
class _Claim:
    uid: str
    access_modes: list[str]
    volume: str | None


class Lookups:
    def __init__(self, kube: Kube, survey: Survey, settings: Settings) -> None:
        self._kube, self._survey, self._settings = kube, survey, settings
        # For each build whose pod's log is empty, that pod and since when. The kubelet serves only its newest file,
        # so a log is empty just after a rotation too, and only output causes one.
        self._empty_logs: dict[str, tuple[str, datetime]] = {}

    def forget(self, key: str) -> None:
        self._empty_logs.pop(key, None)

    async def added_to(self, observed: Observed, build: EngineBuild, key: str) -> Observed:
        attempt, namespace = running_attempt(build.status), build.metadata.namespace
        if not (attempt and attempt.job and attempt.inputs and namespace) or attempt.job.state == "Held":
            return observed
        job, main = observed.job(attempt.job.name), main_pod(observed, attempt.number, attempt.job.role)
        if job and job.suspended:
            return replace(observed, surroundings=Surroundings(queue_message=await self._queue_message(job)))
        started = has_started(attempt, observed)
        if attempt.job.role == PREPARE or not started:
            found = await self.prerequisites(build, attempt, key)
            if job and not started:
                ask = partial(self._survey.ask, key, attempt.job.requested_at)
                found = replace(found, warning=await self._warning(ask, job, attempt, observed))
            observed = replace(observed, surroundings=found)
        return await self._with_log(observed, main, key) if started and main and main.state == "Running" else observed

    async def _with_log(self, observed: Observed, pod: Pod, key: str) -> Observed:
        log = await self._kube.log_tail(pod.namespace, pod.name)
        if log is None:
            return observed
        lines = [line.partition(" ") for line in log.split("\n") if line]
        if not lines:
            if key not in self._empty_logs or self._empty_logs[key][0] != pod.uid:
                self._empty_logs[key] = pod.uid, datetime.now(UTC)
            return replace(observed, last_output_at=self._empty_logs[key][1])
        self.forget(key)
        try:
            last_output_at = datetime.fromisoformat(lines[-1][0])
        except ValueError:
            last_output_at = None
        progress = last_progress("\n".join(text for _, _, text in lines))
        return replace(observed, progress=progress, last_output_at=last_output_at)

    async def prerequisites(self, build: EngineBuild, attempt: Attempt, key: str) -> Surroundings:
        namespace = build.metadata.namespace
        assert attempt.job
        assert attempt.inputs
        assert namespace
        ask, spec = partial(self._survey.ask, key, attempt.job.requested_at), effective_spec(build.spec, attempt.inputs)
        answers = {name: await ask(Question(self._claim, (namespace, name)), name) for name in claims(spec).values()}
        present: dict[str, _Claim] = {name: answer[0] for name, answer in answers.items() if answer and answer[0]}
        workspace = present.get(attempt.inputs.workspace_claim)
        found = Surroundings(
            missing_claims=frozenset(name for name, answer in answers.items() if answer == (None,)),
            access_modes={name: claim.access_modes for name, claim in present.items()},
            workspace_uid=workspace.uid if workspace else None,
            unbound_claims=frozenset(name for name, claim in present.items() if not claim.volume),
        )
        selector = ",".join(f"{label}={value}" for label, value in node_selector(spec, self._settings).items())
        # A namespaced operator has no right to see nodes. The scheduler then says the same, once there is a pod.
        if not (spec.gpus and selector) or self._settings.watch_namespaces:
            return found
        if await ask(Question(self._any_node, (selector,)), selector) == (False,):
            return replace(found, unmatched_selector=selector)
        stranded = [
            name
            for name, claim in present.items()
            if claim.volume and await ask(Question(self._mountable, (claim.volume, selector)), selector) == (False,)
        ]
        return replace(found, stranded_claims=frozenset(stranded))

    async def _warning(self, ask: _Ask, job: Job, attempt: Attempt, observed: Observed) -> str | None:
        pods = pods_of(observed, attempt.number, job.role)
        if any(pod.obstacle for pod in pods):
            return None
        jobs = [job.name] if job.kind == "Job" else [job.name, f"{job.name}-launcher"]
        names = [pod.name for pod in pods if pod.state == "Pending"][:1] or jobs
        # The API server reads all of a namespace's Events for this, whichever of them are asked for.
        warnings = await ask(Question(self._warnings, (job.namespace,)), *names, fresh=False)
        return next(map(redact, filter(None, warnings or ())), None)

    async def _claim(self, namespace: str, name: str) -> dict[str, _Claim]:
        found = await self._kube.find("PersistentVolumeClaim", namespace, {"fieldSelector": f"metadata.name={name}"})
        if not found:
            return {}
        spec = found[0]["spec"]
        return {name: _Claim(found[0]["metadata"]["uid"], spec["accessModes"], spec.get("volumeName"))}

    async def _mountable(self, volume: str, selector: str) -> dict[str, bool]:
        """Whether some node that the selector matches is within the volume's node affinity."""
        body = await self._kube.get("PersistentVolume", None, volume) or {}
        terms = body.get("spec", {}).get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
        for term in terms:
            labels = [
                _OPERATORS[e["operator"]].format(e["key"], ",".join(e.get("values", ())))
                for e in term.get("matchExpressions", ())
            ]
            if await self._kube.find("Node", None, {"labelSelector": ",".join([selector, *labels]), "limit": "1"}):
                return {selector: True}
        return {selector: not terms}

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
        if not workloads:
            return None
        workload = workloads[0]
        conditions = {(item["type"], item["status"]): item for item in workload.get("status", {}).get("conditions", [])}
        found = conditions.get(("Evicted", "True")) or conditions.get(("QuotaReserved", "False"))
        return str(found["message"]) if found else f"Workload {workload['metadata']['name']} is pending."
