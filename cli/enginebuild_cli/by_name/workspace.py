"""Reads files of a workspace's claim through `kubectl exec`, in a pod that lasts as long as the command."""

import secrets
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.protocol.request import WORKSPACE_MOUNT
from enginebuild_api.resources.results import Progress
from enginebuild_builder.system.incoming import CHUNK_BYTES
from enginebuild_builder.system.write_back import write_hashed
from enginebuild_cli.by_name.reader_pod import LABELS, Object, reader_pod
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.display import progress_display, warn
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_operator import naming

_RIGHTS = (("create", "pods"), ("get", "pods"), ("delete", "pods"), ("create", "pods/exec"))
_START_SECONDS, _POLL_SECONDS = 300, 0.5
# A pod whose command was killed ends after this, and a second more for each megabyte that it was to send.
_LIFE_SECONDS = 900
_MAX_RECORD_BYTES = 64 << 20
_NEVER_STARTS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


@dataclass(frozen=True)
class Workspace:
    """Paths are relative to the claim."""

    kubectl: Kubectl
    pod: str
    claim: str

    def read(self, path: str) -> bytes:
        return b"".join(self._blocks(path, _MAX_RECORD_BYTES, lambda _: None))

    def fetch(self, folder: str, file: FileEntry, target: Path, on_bytes: Callable[[int], None]) -> bool:
        """Whether what arrived is as the manifest says."""
        blocks = self._blocks(f"{folder}/{file.path}", file.size + 1, on_bytes)
        return write_hashed(target, blocks, file.size).replace(path=file.path) == file

    def _blocks(self, path: str, most: int, on_bytes: Callable[[int], None]) -> Iterator[memoryview]:
        command = ["head", "-c", str(most), f"{WORKSPACE_MOUNT}/{path}"]
        try:
            with self.kubectl.stream("exec", f"--container={naming.CONTAINER}", self.pod, "--", *command) as output:
                for block in iter(partial(output.read, CHUNK_BYTES), b""):
                    on_bytes(len(block))
                    yield memoryview(block)
        except UnreadableInputError as error:
            raise UnreadableInputError(f"cannot read {path} of the claim {self.claim}: {error}") from None


@contextmanager
def open_workspace(kubectl: Kubectl, build: ClusterBuild, claim: str | None, size: int = 0) -> Iterator[Workspace]:
    """Without `claim`, that of the latest attempt. `size` is about how many bytes will be read."""
    inputs = next((attempt.inputs for attempt in reversed(build.status.attempts) if attempt.inputs), None)
    if not inputs:
        raise UnreadableInputError(f"the status of {build.metadata.name} has no attempt, so its workspace is not known")
    claim, name = claim or inputs.workspace_claim, f"enginebuild-reader-{secrets.token_hex(5)}"
    _require_rights(kubectl, build, claim)
    others = []
    with suppress(UnreadableInputError):
        others = kubectl.get("pods")["items"]
    pod = reader_pod(name, build, claim, inputs.prepare_image, _LIFE_SECONDS + size // 10**6, others)
    with _deleting(kubectl, [name, *(each["metadata"]["name"] for each in others if _is_left_over(each))]):
        kubectl.create(pod)
        _await_start(kubectl, name, claim)
        yield Workspace(kubectl, name, claim)


def _require_rights(kubectl: Kubectl, build: ClusterBuild, claim: str) -> None:
    """Before the pod exists, so that none is made that the user cannot use or delete."""
    reviews = []
    for verb, what in _RIGHTS:
        resource, _, part = what.partition("/")
        asked = {"namespace": build.metadata.namespace, "verb": verb, "resource": resource, "subresource": part}
        kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
        reviews.append(kind | {"spec": {"resourceAttributes": asked}})
    answers = kubectl.create({"apiVersion": "v1", "kind": "List", "items": reviews}, "jsonpath={.status.allowed} ")
    if missing := [" ".join(right) for right, ok in zip(_RIGHTS, answers.split(), strict=True) if ok != "true"]:
        raise UnreadableInputError(
            f"reading the claim {claim} takes a short-lived pod, and in the namespace {build.metadata.namespace} you "
            f"may not: {', '.join(missing)}. Ask for a Role that allows it."
        )


def _is_left_over(pod: Object) -> bool:
    ours = LABELS.items() <= pod["metadata"].get("labels", {}).items()
    return ours and pod["status"].get("phase") in ("Succeeded", "Failed")


@contextmanager
def _deleting(kubectl: Kubectl, pods: list[str]) -> Iterator[None]:
    def delete() -> None:
        try:
            kubectl.delete("pods", "--", *pods)
        except UnreadableInputError as error:
            warn(f"the pod {pods[0]} was not deleted, and will end by itself: {error}")

    def stop(number: int, _: object) -> None:
        delete()  # That also ends the transfers, which the exit would wait for.
        raise SystemExit(128 + number)

    # A signal that is ignored, as under nohup, stays so.
    fatal = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, stop)
    try:
        yield
    finally:
        delete()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _await_start(kubectl: Kubectl, name: str, claim: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with progress_display() as show:
        while (status := kubectl.get("pods", "--", name)["status"]).get("phase") != "Running":
            states = [state for each in status.get("containerStatuses", []) for state in each["state"].values()]
            causes = [status, *states, *(each for each in status.get("conditions", []) if each["status"] == "False")]
            cause: Object = next((each for each in causes if each.get("reason")), {})
            said = ": ".join(filter(None, (cause.get("reason"), cause.get("message")))) or status.get("phase")
            hopeless = cause.get("reason") in _NEVER_STARTS or f'persistentvolumeclaim "{claim}" not found' in said
            if hopeless or status.get("phase") in ("Succeeded", "Failed") or time.monotonic() > deadline:
                raise UnreadableInputError(f"the pod that reads the claim {claim} did not start: {said}")
            show(Progress(stage="workspace", message=f"Starting a pod that reads the claim {claim} ({said})"))
            time.sleep(_POLL_SECONDS)
