"""A build or a set as a cluster has it, and waiting for it to change."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from enginebuild_api.records import Record
from enginebuild_api.resources.build import REFRESH_ANNOTATION, RETRY_ANNOTATION, Metadata
from enginebuild_api.resources.conditions import FAILED
from enginebuild_api.resources.sets import SET_KIND, SET_LABEL, EngineBuildSetStatus
from enginebuild_api.resources.sets.expansion import set_label
from enginebuild_api.resources.status import Condition, EngineBuildStatus, ready_of
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, SETS, Kubectl

_Resource = TypeVar("_Resource", bound=Record)


class _Observed(Record):
    """Its spec is not read, so a cluster of a later release may have fields that this one lacks."""

    metadata: Metadata
    body: dict[str, Any]

    @property
    @abstractmethod
    def ready(self) -> Condition | None: ...

    def _current(self, conditions: list[Condition]) -> Condition | None:
        return ready_of(each for each in conditions if each.observed_generation == self.metadata.generation)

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


class ClusterBuild(_Observed):
    status: EngineBuildStatus = Field(default_factory=EngineBuildStatus)

    @property
    def ready(self) -> Condition | None:
        """None until the operator has seen the latest edit, and has answered any request to retry or to refresh."""
        ready = self._current(self.status.conditions)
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


class ClusterSet(_Observed):
    status: EngineBuildSetStatus = Field(default_factory=EngineBuildSetStatus)

    @property
    def ready(self) -> Condition | None:
        """None until the operator has seen the latest edit."""
        return self._current(self.status.conditions)


def read_cluster_build(body: dict[str, Any]) -> ClusterBuild:
    return _read(ClusterBuild, body)


def read_build_or_set(body: dict[str, Any]) -> ClusterBuild | ClusterSet:
    return _read(ClusterSet, body) if body["kind"] == SET_KIND else _read(ClusterBuild, body)


def _read(model: type[_Resource], body: dict[str, Any]) -> _Resource:
    try:
        return model.model_validate(body | {"body": body})
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        what = "set" if model is ClusterSet else "build"
        raise UnreadableInputError(f"cannot read {field} of the {what}. Install the operator's release.") from None


def list_builds(kubectl: Kubectl, *arguments: str) -> list[ClusterBuild]:
    return [read_cluster_build(item) for item in kubectl.get(BUILDS, *arguments)["items"]]


def list_members(kubectl: Kubectl, set_name: str) -> list[ClusterBuild]:
    return list_builds(kubectl, f"--selector={SET_LABEL}={set_label(set_name)}")


def changes(kubectl: Kubectl, name: str, seconds: float | None) -> Iterator[ClusterBuild | ClusterSet]:
    """The build or set as it is, and after each change until the time is up."""
    first = read_build_or_set(kubectl.build_or_set(name))
    yield first
    for kind, body in kubectl.watch(SETS if isinstance(first, ClusterSet) else BUILDS, first.metadata.name, seconds):
        now = read_build_or_set(body)
        if kind == "DELETED" or now.metadata.uid != first.metadata.uid:
            raise NegativeVerdictError(f"{name} was deleted")
        yield now
