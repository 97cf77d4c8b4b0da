"""The EngineBuild that stands for a member: how it is written, and the little that is read back from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from enginebuild_api.records import Record
from enginebuild_api.resources.build import GROUP, RETRY_ANNOTATION, Metadata
from enginebuild_api.resources.sets import SET_KIND
from enginebuild_api.resources.sets.expansion import Member
from enginebuild_api.resources.sets.summary import RUNNING, State, ended_in
from enginebuild_operator.children import Body
from enginebuild_operator.naming import owner_reference

APPLIED_ANNOTATION = f"{GROUP}/applied"


class Applied(Record):
    """What the set last wrote. The child's spec cannot tell, because the API server adds defaults to it."""

    digest: str = ""
    # So that a label that leaves the template is removed, and one that someone else added is not.
    labels: list[str] = Field(default_factory=list)
    # The set's retry annotation at that time.
    retry: str | None = None


@dataclass(frozen=True, slots=True)
class Child:
    name: str
    namespace: str
    uid: str
    applied: Applied
    state: State
    deleting: bool


def owner_of(body: Body) -> str | None:
    """The uid of the set that controls this build."""
    for owner in body["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner["kind"] == SET_KIND and owner["apiVersion"].startswith(f"{GROUP}/"):
            return str(owner["uid"])
    return None


def read_child(body: Body) -> Child:
    metadata = body["metadata"]
    deleting = "deletionTimestamp" in metadata
    state = RUNNING if deleting else _state(metadata, body.get("status") or {})
    return Child(metadata["name"], metadata["namespace"], metadata["uid"], _applied(metadata), state, deleting)


def retry_token(metadata: Metadata) -> str | None:
    return (metadata.annotations or {}).get(RETRY_ANNOTATION)


def manifest(owner: Metadata, member: Member, present: Body | None = None) -> Body:
    """The build to create, or to put in the place of the one that is `present`."""
    document, reference = member.document(), owner_reference(SET_KIND, owner)
    metadata = dict(present["metadata"]) if present else document["metadata"] | {"ownerReferences": [reference]}
    before, retry = _applied(metadata), retry_token(owner)
    theirs = {name: value for name, value in (metadata.get("labels") or {}).items() if name not in before.labels}
    applied = Applied(digest=member.digest, labels=sorted(member.labels), retry=retry)
    annotations = {APPLIED_ANNOTATION: applied.model_dump_json(exclude_none=True)}
    if present and retry and retry != before.retry and read_child(present).state.phase == "failed":
        annotations[RETRY_ANNOTATION] = retry
    metadata |= {"labels": theirs | member.labels, "annotations": (metadata.get("annotations") or {}) | annotations}
    return document | {"metadata": metadata}


def _applied(metadata: Mapping[str, Any]) -> Applied:
    try:
        return Applied.model_validate_json((metadata.get("annotations") or {}).get(APPLIED_ANNOTATION, "{}"))
    except ValidationError:
        return Applied()


def _state(metadata: Mapping[str, Any], status: Mapping[str, Any]) -> State:
    """A verdict on an earlier spec does not count, and neither does a failure that is about to be retried."""
    ready = next((item for item in status.get("conditions") or () if item["type"] == "Ready"), None)
    if not ready or ready["observedGeneration"] != metadata["generation"]:
        return RUNNING
    state = ended_in(ready["status"], ready["reason"], ready.get("message", ""))
    handled = status.get("lastHandledRetry")
    retried = (metadata.get("annotations") or {}).get(RETRY_ANNOTATION, handled) != handled
    return RUNNING if state.phase == "failed" and retried else state
