"""The EngineBuildSet resource: a template and a matrix that stand for many EngineBuilds."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from enginebuild_api.records import Input, Record, keyed_by
from enginebuild_api.resources.build import GROUP, Metadata
from enginebuild_api.resources.spec.sources import ObjectName
from enginebuild_api.resources.status import Condition

SET_KIND = "EngineBuildSet"
SET_PLURAL = "enginebuildsets"
SET_LABEL = f"{GROUP}/set"
# Followed by the name of an axis.
AXIS_LABEL = f"matrix.{GROUP}/"
MAX_MEMBERS = 500
MAX_LISTED_FAILURES = 20

# Marks where the CRD gets the fields of EngineBuildSpec. Only a whole member can be checked by that model's rules.
PARTIAL_SPEC = "x-partial-spec"
PartialSpec = Annotated[dict[str, Any], WithJsonSchema({"type": "object", PARTIAL_SPEC: True})]

_Name = Annotated[ObjectName, Field(max_length=63)]
_BY_NAME = keyed_by("name")


class Variant(Input):
    name: _Name = Field(description="Its part of a member's name.")
    spec: PartialSpec = Field(
        default_factory=dict,
        description="Fields of an EngineBuild's spec to lay over the template. Objects are merged; a list, a value "
        "and a source of another kind replace what is there.",
    )


class Axis(Input):
    name: _Name = Field(description="What exclude calls it. Members get the label matrix.enginebuild.dev/NAME.")
    values: list[Variant] = Field(
        min_length=1, max_length=MAX_MEMBERS, description="Each member has one of these.", json_schema_extra=_BY_NAME
    )


class TemplateMetadata(Input):
    labels: dict[str, str] = Field(default_factory=dict, description="Labels of each member.")


class Template(Input):
    metadata: TemplateMetadata = Field(default_factory=TemplateMetadata, description="Metadata of each member.")
    spec: PartialSpec = Field(
        default_factory=dict, description="Fields of an EngineBuild's spec. Any may be left to the matrix, even model."
    )


class EngineBuildSetSpec(Input):
    template: Template = Field(default_factory=Template, description="What the members have in common.")
    matrix: list[Axis] = Field(
        default_factory=list,
        max_length=10,
        description="Each combination of one value from every axis is a member, named SET-VALUE-VALUE. "
        f"Where two axes set one field, the later wins. A set has at most {MAX_MEMBERS} members.",
        json_schema_extra=_BY_NAME,
    )
    exclude: list[Annotated[dict[str, str], Field(min_length=1)]] = Field(
        default_factory=list,
        max_length=100,
        description="Each maps names of axes to names of values, and drops the combinations that have them all.",
    )
    include: list[Variant] = Field(
        default_factory=list,
        max_length=MAX_MEMBERS,
        description="More members, each the template with its own changes, named SET-NAME.",
        json_schema_extra=_BY_NAME,
    )
    max_parallel: int = Field(4, ge=1, le=MAX_MEMBERS, description="The most members that are at work at once.")
    stop_on_failure: bool = Field(
        False, description="Start no more members while one has failed. Those at work run to their end."
    )


class MemberFailure(Record):
    name: str = Field(description="The member.")
    reason: str = Field(description="Why it failed, in one word.")
    message: str = Field(description="Why, for people.")


class EngineBuildSetStatus(Record):
    conditions: list[Condition] = Field(
        default_factory=list, description="The state of the set.", json_schema_extra=keyed_by("type")
    )
    observed_generation: int = Field(-1, description="The generation that the status describes.")
    total: int | None = Field(None, description="Members. The counts are absent while the matrix is invalid.")
    pending: int | None = Field(None, description="Members that have not started on their present spec.")
    running: int | None = Field(None, description="Members that are at work, or in a queue.")
    succeeded: int | None = Field(None, description="Members that are Ready.")
    failed: int | None = Field(None, description="Members that failed, or cannot be created.")
    suspended: int | None = Field(None, description="Members that are suspended.")
    failures: list[MemberFailure] = Field(
        default_factory=list, description=f"The first {MAX_LISTED_FAILURES} members that failed."
    )


class EngineBuildSet(Input):
    """Many EngineBuilds from one template and a matrix."""

    api_version: Literal["enginebuild.dev/v1alpha1"]
    kind: Literal["EngineBuildSet"]
    metadata: Metadata
    spec: EngineBuildSetSpec = Field(description="What to build.")
    status: EngineBuildSetStatus = Field(default_factory=EngineBuildSetStatus, description="What happened.")
