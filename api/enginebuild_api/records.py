"""What every model shares: camelCase names, immutability, and rules stated once for Python and for CEL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError


@dataclass(frozen=True)
class CrossFieldRule:
    """A condition on an object. `cel` goes into the CRD and `holds` is its Python twin."""

    cel: str
    holds: Callable[[Any], bool]
    message: str
    field: str = ""


class Record(BaseModel):
    """Something we wrote. Unknown keys are ignored, so that another release's records still open."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
        protected_namespaces=(),
    )

    def dump(self) -> dict[str, Any]:
        """The JSON form, without unset optional fields."""
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Input(Record):
    """Something a user wrote. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid")

    rules: ClassVar[tuple[CrossFieldRule, ...]] = ()

    @model_validator(mode="after")
    def _apply_rules(self) -> Self:
        for rule in self.rules:
            if not rule.holds(self):
                raise PydanticCustomError("rule", "{message}", {"message": rule.message, "field": rule.field})
        return self


def keyed_by(field: str) -> dict[str, Any]:
    """For the schema of a list whose items the API server merges, and keeps unique, by that field."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]}


def exactly_one_of(*names: str) -> CrossFieldRule:
    aliases = [to_camel(name) for name in names]
    return CrossFieldRule(
        cel=" + ".join(f"(has(self.{alias}) ? 1 : 0)" for alias in aliases) + " == 1",
        holds=lambda value: sum(getattr(value, name) is not None for name in names) == 1,
        message=f"set exactly one of {', '.join(aliases)}",
    )
