"""From a set to its members, for the operator and the CLI alike."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from enginebuild_api.hashing import key_of
from enginebuild_api.resources.build import API_VERSION, KIND, EngineBuild, InvalidResourceError, parse_build
from enginebuild_api.resources.sets import (
    AXIS_LABEL,
    MAX_MEMBERS,
    SET_LABEL,
    EngineBuildSet,
    EngineBuildSetSpec,
    Variant,
)
from enginebuild_api.resources.typos import did_you_mean, nearest

# Before any is excluded.
MAX_COMBINATIONS = 10_000
# The template and the values, as JSON, each counted once for every member that has it.
MAX_EXPANDED_BYTES = 16 * 2**20
_MOST_PROBLEMS = 20

# A name of this length is also a label's value.
_MAX_NAME = 63
# A source, and spec.publish, has exactly one of these.
_PLACES = frozenset({"huggingFace", "volume", "s3", "config", "oci"})


@dataclass(frozen=True)
class Member:
    name: str
    namespace: str | None
    labels: dict[str, str]
    # As the user wrote it, so that another release's defaults are no edit.
    spec: dict[str, Any]

    def document(self) -> dict[str, Any]:
        metadata = {"name": self.name, "namespace": self.namespace, "labels": self.labels}
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": self.spec}

    def build(self) -> EngineBuild:
        return parse_build(self.document())

    @cached_property
    def problems(self) -> list[str]:
        """Why it is not a valid EngineBuild. Each starts with its field."""
        try:
            self.build()
        except InvalidResourceError as error:
            return error.problems
        return []

    @cached_property
    def digest(self) -> str:
        return key_of([self.labels, self.spec])


def expand(build_set: EngineBuildSet) -> list[Member]:
    """In the order in which they start. Raises for a fault of the matrix; a member's own are in its `problems`."""
    spec = build_set.spec
    if problems := list(itertools.islice(_matrix_problems(spec), _MOST_PROBLEMS)):
        raise InvalidResourceError(problems)
    choices = [*_combinations(spec), *(([variant], {}) for variant in spec.include)]
    if not choices:
        raise InvalidResourceError(["spec.matrix: the set has no member; add a matrix or an include, or exclude less"])
    if len(choices) > MAX_MEMBERS:
        raise InvalidResourceError(
            [f"spec.matrix: {len(choices)} members are more than the limit of {MAX_MEMBERS}; split the set"]
        )
    _require_size(spec, [variants for variants, _ in choices])
    members = [_member(build_set, variants, names) for variants, names in choices]
    if twice := _repeated(member.name for member in members):
        raise InvalidResourceError([f"spec.matrix: two members are named {twice[0]}; rename a value or an include"])
    return members


def set_label(name: str) -> str:
    """The value of SET_LABEL on the members of the set with that name."""
    return _shortened(name)


def _matrix_problems(spec: EngineBuildSetSpec) -> Iterator[str]:
    values = {axis.name: [value.name for value in axis.values] for axis in spec.matrix}
    for name in _repeated(axis.name for axis in spec.matrix):
        yield f"spec.matrix: two axes are named {name}"
    for index, axis in enumerate(spec.matrix):
        for name in _repeated(value.name for value in axis.values):
            yield f"spec.matrix[{index}].values: two are named {name}"
    if (count := math.prod(len(axis.values) for axis in spec.matrix)) > MAX_COMBINATIONS:
        yield f"spec.matrix: {count} combinations are more than the limit of {MAX_COMBINATIONS}; split the set"
    for index, excluded in enumerate(spec.exclude):
        for name, value in itertools.islice(excluded.items(), len(values) + 1):
            field = f"spec.exclude[{index}].{name}"
            if name not in values:
                yield f"{field}: the matrix has no such axis{did_you_mean(nearest(name, values))}"
            elif value not in values[name]:
                yield f"{field}: the axis has no value {value!r}{did_you_mean(nearest(value, values[name]))}"


def _require_size(spec: EngineBuildSetSpec, members: Sequence[Sequence[Variant]]) -> None:
    """Computed from the parts, before any member is made."""
    uses = Counter(id(variant) for variants in members for variant in variants)
    lists = {f"spec.matrix[{index}]": axis.values for index, axis in enumerate(spec.matrix)}
    shares = {
        field: sum(uses[id(variant)] * _size(variant.spec) for variant in variants)
        for field, variants in (lists | {"spec.include": spec.include}).items()
    }
    shares["spec.template"] = len(members) * _size([spec.template.metadata.labels, spec.template.spec])
    if (size := sum(shares.values())) > MAX_EXPANDED_BYTES:
        field = max(shares, key=shares.__getitem__)
        raise InvalidResourceError(
            [
                f"{field}: the specs of {len(members)} members add up to {math.ceil(size / 2**20)} MiB, more than the "
                f"limit of {MAX_EXPANDED_BYTES // 2**20}; shorten this part, or split the set"
            ]
        )


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def _combinations(spec: EngineBuildSetSpec) -> Iterator[tuple[Sequence[Variant], dict[str, str]]]:
    """Each also as the name of its value by axis."""
    for variants in itertools.product(*(axis.values for axis in spec.matrix)):
        names = {axis.name: variant.name for axis, variant in zip(spec.matrix, variants, strict=True)}
        if variants and not any(excluded.items() <= names.items() for excluded in spec.exclude):
            yield variants, names


def _member(build_set: EngineBuildSet, variants: Sequence[Variant], names: Mapping[str, str]) -> Member:
    metadata, template = build_set.metadata, build_set.spec.template
    labels = {AXIS_LABEL + axis: value for axis, value in names.items()} | {SET_LABEL: set_label(metadata.name)}
    return Member(
        name=_shortened("-".join([metadata.name, *(variant.name for variant in variants)])),
        namespace=metadata.namespace,
        labels=template.metadata.labels | labels,
        spec=reduce(_merged, (variant.spec for variant in variants), template.spec),
    )


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    replaced = _PLACES - changes.keys() if _PLACES & changes.keys() else ()
    kept = {name: value for name, value in base.items() if name not in replaced}
    return kept | {name: _merged(base.get(name), value) for name, value in changes.items()}


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 9].rstrip('-.')}-{key_of(name)[:8]}"


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
