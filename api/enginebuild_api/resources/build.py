"""The EngineBuild resource, and reading one that a user wrote."""

import json
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from enginebuild_api.records import Input, Record
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.sources import ObjectName
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_api.resources.typos import hint_for

GROUP = "enginebuild.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "EngineBuild"
PLURAL = "enginebuilds"
# A new value starts a fresh attempt of a failed build.
RETRY_ANNOTATION = f"{GROUP}/retry"
# A new value has the sources looked at now.
REFRESH_ANNOTATION = f"{GROUP}/refresh"

_MAX_HINTS = 20

_Resource = TypeVar("_Resource", bound=Input)


class Metadata(Record):
    name: ObjectName
    namespace: str | None = None
    uid: str | None = None
    generation: int = 1
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class EngineBuild(Input):
    """Turns a model into a validated TensorRT-LLM artifact."""

    api_version: Literal["enginebuild.dev/v1alpha1"]
    kind: Literal["EngineBuild"]
    metadata: Metadata
    spec: EngineBuildSpec = Field(description="What to build.")
    status: EngineBuildStatus = Field(default_factory=EngineBuildStatus, description="What happened.")


class InvalidResourceError(ValueError):
    """A resource that does not fit the schema. Each problem starts with its field."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def parse_build(document: Mapping[str, Any]) -> EngineBuild:
    return parse_resource(EngineBuild, document)


def parse_resource(model: type[_Resource], document: Mapping[str, Any]) -> _Resource:
    """Reads a resource as strictly as the API server does: no snake_case, and no "2" for 2."""
    try:
        text = json.dumps(_without_nulls(document), default=str)
        return model.model_validate_json(text, strict=True, by_name=False)
    except ValidationError as error:
        problems = [_describe(model, details, index < _MAX_HINTS) for index, details in enumerate(error.errors())]
        raise InvalidResourceError(problems) from None


def _without_nulls(value: Any, path: tuple[str, ...] = ()) -> Any:
    """The API server drops a null field, except inside free-form objects."""
    if isinstance(value, Mapping) and path[-3:] != ("spec", "model", "config"):
        return {str(key): _without_nulls(item, (*path, key)) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, path) for item in value]
    return value


def _describe(model: type[Input], details: ErrorDetails, with_hint: bool) -> str:
    parts = [*details["loc"], details.get("ctx", {}).get("field")]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts if part not in (None, ""))
    problem = {"extra_forbidden": "unknown field", "missing": "required"}.get(details["type"], details["msg"])
    hint = hint_for(model, details) if with_hint else ""
    return f"{field.lstrip('.')}: {problem}{hint}"
