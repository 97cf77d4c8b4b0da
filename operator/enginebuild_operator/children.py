"""The little that reconcile needs to know about a Job, an MPIJob or a pod. Whole objects are never kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from enginebuild_api.resources.results import Progress
from enginebuild_operator.admission import Ledger
from enginebuild_operator.naming import ATTEMPT_LABEL, CONTAINER, ROLE_LABEL

Body = Mapping[str, Any]

_ORDINARY_WAITS = (None, "ContainerCreating", "PodInitializing")
# How a kubelet reports a container that it no longer finds, as after a reboot.
_LOST = ("ContainerStatusUnknown", "Unknown")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")


@dataclass(frozen=True, slots=True, kw_only=True)
class Child:
    name: str
    namespace: str
    uid: str
    attempt: int
    role: str
    created_at: datetime
    deleting: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Job(Child):
    kind: str
    # Unseen: an MPIJob on which its controller has set no condition.
    state: Literal["Unseen", "Active", "Succeeded", "Failed"] = "Active"
    message: str = ""
    # By a queue, which has not admitted it or has preempted it.
    suspended: bool = False
    # The pods that an MPIJob has beside its launcher.
    workers: int = 0

    @property
    def finished(self) -> bool:
        return self.state in ("Succeeded", "Failed")


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(Child):
    state: Literal["Pending", "Running", "Ended"] = "Pending"
    # What keeps it from starting, to follow "Pod NAME".
    obstacle: str | None = None
    # What stopped it from outside, such as an eviction.
    disruption: str | None = None
    exit_code: int | None = None
    out_of_memory: bool = False
    termination_message: str = ""
    ended_at: datetime | None = None
    # What its node calls the image, once the container has started.
    image_id: str | None = None

    @property
    def active(self) -> bool:
        """Whether it holds its resources, or waits for them, with no end in sight."""
        return self.state != "Ended" and not self.deleting


@dataclass(frozen=True, slots=True)
class Refusal:
    """The API server's answer to the last try at creating a job."""

    name: str
    message: str
    kind_is_unknown: bool = False


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What was looked up for a build that has yet to start. Whatever could not be is left out."""

    missing_claims: frozenset[str] = frozenset()
    access_modes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    workspace_uid: str | None = None
    # Those without a volume yet. Such a claim may get one wherever its first pod lands.
    unbound_claims: frozenset[str] = frozenset()
    # Those whose volume none of the GPU's present nodes can mount.
    stranded_claims: frozenset[str] = frozenset()
    # The GPU's node selector, if no node matches it.
    unmatched_selector: str | None = None
    # The latest Warning Event of the job or its pods.
    warning: str | None = None
    # What Kueue says of a suspended job.
    queue_message: str | None = None


@dataclass(frozen=True, slots=True)
class Observed:
    children: Sequence[Child] = ()
    # Whether the build and its children were just read from the API server, and not from the cache.
    fresh: bool = False
    refusal: Refusal | None = None
    progress: Progress | None = None
    # When the main pod last logged. None if its log cannot be read.
    last_output_at: datetime | None = None
    surroundings: Surroundings = field(default_factory=Surroundings)
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def jobs(self) -> list[Job]:
        return [child for child in self.children if isinstance(child, Job)]

    def job(self, name: str) -> Job | None:
        return next((job for job in self.jobs if job.name == name), None)

    def pods(self, attempt: int, *roles: str) -> list[Pod]:
        """Oldest first."""
        pods = [pod for pod in self.children if isinstance(pod, Pod) and pod.attempt == attempt and pod.role in roles]
        return sorted(pods, key=lambda pod: (pod.created_at, pod.name))


def read_child(kind: str, body: Body) -> Child:
    metadata, status = body["metadata"], body.get("status") or {}
    attempt = metadata["labels"].get(ATTEMPT_LABEL, "")
    common = {
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "uid": metadata["uid"],
        "attempt": int(attempt) if attempt.isdecimal() else 0,
        "role": metadata["labels"].get(ROLE_LABEL, ""),
        "created_at": datetime.fromisoformat(metadata["creationTimestamp"]),
        "deleting": "deletionTimestamp" in metadata,
    }
    conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
    if kind == "Pod":
        return _read_pod(common, status, conditions)
    spec: Body = body.get("spec") or {}
    common["suspended"] = bool(spec.get("runPolicy", spec).get("suspend"))
    common["workers"] = spec.get("mpiReplicaSpecs", {}).get("Worker", {}).get("replicas", 0)
    return _read_job(common, kind, conditions)


def _read_job(common: dict[str, Any], kind: str, conditions: Body) -> Job:
    true = {name: condition for name, condition in conditions.items() if condition["status"] == "True"}
    if "Complete" in true or "Succeeded" in true:
        return Job(**common, kind=kind, state="Succeeded")
    if "Failed" in true:
        return Job(**common, kind=kind, state="Failed", message=_explain(true["Failed"]))
    return Job(**common, kind=kind, state="Unseen" if kind == "MPIJob" and not conditions else "Active")


def _read_pod(common: dict[str, Any], status: Body, conditions: Body) -> Pod:
    containers = status.get("containerStatuses") or []
    container: Body = next((item for item in containers if item["name"] == CONTAINER), {})
    state: Body = container.get("state") or {}
    common = common | {"image_id": container.get("imageID") or None}
    disruption = None
    if conditions.get("DisruptionTarget", {}).get("status") == "True":
        disruption = _explain(conditions["DisruptionTarget"])
    elif status.get("phase") == "Failed" and status.get("reason"):
        disruption = _explain(status)
    elif state.get("terminated", {}).get("reason") in _LOST:
        disruption = f"its node lost the container ({state['terminated']['reason']})"
    if "terminated" in state or status.get("phase") in ("Succeeded", "Failed"):
        end = state.get("terminated", {})
        return Pod(
            **common,
            state="Ended",
            disruption=disruption,
            exit_code=end.get("exitCode"),
            out_of_memory=end.get("reason") == "OOMKilled",
            termination_message=end.get("message", ""),
            ended_at=datetime.fromisoformat(end["finishedAt"]) if end.get("finishedAt") else None,
        )
    if "running" in state:
        return Pod(**common, state="Running", disruption=disruption)
    return Pod(**common, disruption=disruption, obstacle=_obstacle(state.get("waiting", {}), conditions))


def _obstacle(waiting: Body, conditions: Body) -> str | None:
    if waiting.get("reason") in _PULL_FAILURES:
        return f"cannot pull its image: {_explain(waiting)}"
    if waiting.get("reason") not in _ORDINARY_WAITS:
        return f"cannot start: {_explain(waiting)}"
    if conditions.get("PodScheduled", {}).get("status") == "False":
        return f"is not scheduled: {_explain(conditions['PodScheduled'])}"
    return None


def _explain(cause: Body) -> str:
    return ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))
