"""A pod's affinity as the API server checks it. The spec holds it free-form, and unknown keys are dropped there."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from enginebuild_api.records import Record
from enginebuild_api.resources import labels
from enginebuild_api.resources.spec.run import Affinity


def _key(key: str) -> str:
    if not labels.is_key(key):
        raise ValueError(f"not a label's key. {labels.KEY_SYNTAX}")
    return key


def _value(value: str) -> str:
    if not labels.is_value(value):
        raise ValueError(f"not a label's value. {labels.VALUE_SYNTAX}")
    return value


_Key = Annotated[str, AfterValidator(_key)]
_Value = Annotated[str, AfterValidator(_value)]
_Weight = Annotated[int, Field(ge=1, le=100)]


class _Requirement(Record):
    key: _Key
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _count_values(self) -> Self:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"{self.operator} needs values")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"{self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"{self.operator} takes one value")
        return self


class _LabelRequirement(_Requirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[_Value] = Field(default_factory=list)


class _FieldRequirement(Record):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: list[str] = Field(min_length=1, max_length=1)


class _NodeTerm(Record):
    match_expressions: list[_Requirement] = Field(default_factory=list)
    match_fields: list[_FieldRequirement] = Field(default_factory=list)


class _RequiredNodeRequirement(_Requirement):
    values: list[_Value] = Field(default_factory=list)


class _RequiredNodeTerm(Record):
    match_expressions: list[_RequiredNodeRequirement] = Field(default_factory=list)
    match_fields: list[_FieldRequirement] = Field(default_factory=list)


class _NodeSelector(Record):
    node_selector_terms: list[_RequiredNodeTerm] = Field(min_length=1)


class _PreferredNodes(Record):
    weight: _Weight
    preference: _NodeTerm


class _NodeAffinity(Record):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[_PreferredNodes] = Field(default_factory=list)


class _LabelSelector(Record):
    match_labels: dict[_Key, _Value] = Field(default_factory=dict)
    match_expressions: list[_LabelRequirement] = Field(default_factory=list)


class _PodTerm(Record):
    topology_key: _Key
    label_selector: _LabelSelector | None = None
    namespace_selector: _LabelSelector | None = None


class _PreferredPods(Record):
    weight: _Weight
    pod_affinity_term: _PodTerm


class _PodAffinity(Record):
    required_during_scheduling_ignored_during_execution: list[_PodTerm] = Field(default_factory=list)
    preferred_during_scheduling_ignored_during_execution: list[_PreferredPods] = Field(default_factory=list)


class _Affinity(Record):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


def affinity_problems(affinity: Affinity) -> Iterator[tuple[str, str]]:
    """Each after its path within the affinity."""
    try:
        _Affinity.model_validate(affinity.dump(), strict=True, by_name=False)
    except ValidationError as error:
        for details in error.errors():
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in details["loc"])
            problem = "Input should be an object" if details["type"] == "model_type" else details["msg"]
            yield path, problem.removeprefix("Value error, ").rstrip(".")
