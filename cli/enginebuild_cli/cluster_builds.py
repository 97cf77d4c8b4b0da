"""A build as a cluster has it, and waiting for it to change."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field, ValidationError

from enginebuild_api.records import Record
from enginebuild_api.resources.build import REFRESH_ANNOTATION, RETRY_ANNOTATION, Metadata
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.status import Condition, EngineBuildStatus, ready_of
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, Kubectl


class ClusterBuild(Record):
    """Its spec is not read, so a cluster of a later release may have fields that this one lacks."""

    metadata: Metadata
    status: EngineBuildStatus = Field(default_factory=EngineBuildStatus)
    body: dict[str, Any]

    @property
    def ready(self) -> Condition | None:
        """None until the operator has seen the latest edit, and has answered any request to retry or to refresh."""
        current = (each for each in self.status.conditions if each.observed_generation == self.metadata.generation)
        ready = ready_of(current)
        if ready and ready.status != "Unknown" and self.refresh_pending:
            return None
        return None if ready and ready.reason in FAILED and self.retry_pending else ready

    @property
    def refresh_pending(self) -> bool:
        handled = self.status.refresh.last_handled_request if self.status.refresh else None
        return (self.metadata.annotations or {}).get(REFRESH_ANNOTATION, handled) != handled

    @property
    def retry_pending(self) -> bool:
        handled = self.status.last_handled_retry
        return (self.metadata.annotations or {}).get(RETRY_ANNOTATION, handled) != handled

    @property
    def settled(self) -> bool:
        """Whether it will stay as it is until someone acts."""
        return self.ready is not None and self.ready.status != "Unknown"

    @property
    def succeeded(self) -> bool:
        return self.ready is not None and self.ready.status == "True"

    @property
    def failed(self) -> bool:
        return self.ready is not None and self.ready.reason in FAILED


def read_cluster_build(body: dict[str, Any]) -> ClusterBuild:
    try:
        return ClusterBuild.model_validate(body | {"body": body})
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise UnreadableInputError(f"cannot read {field} of the build. Install the operator's release.") from None


def list_builds(kubectl: Kubectl, *arguments: str) -> list[ClusterBuild]:
    return [read_cluster_build(item) for item in kubectl.get(BUILDS, *arguments)["items"]]


def changes(kubectl: Kubectl, name: str, seconds: float | None) -> Iterator[ClusterBuild]:
    """The build as it is, and after each change until the time is up."""
    first = read_cluster_build(kubectl.build(name))
    yield first
    for kind, body in kubectl.watch(name, seconds):
        build = read_cluster_build(body)
        if kind == "DELETED" or build.metadata.uid != first.metadata.uid:
            raise NegativeVerdictError(f"{name} was deleted")
        yield build
