"""Reads the files that users give."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from enginebuild_api.resources.build import GROUP, KIND, EngineBuild, InvalidResourceError, parse_resource
from enginebuild_api.resources.sets import SET_KIND, EngineBuildSet
from enginebuild_api.resources.sets.expansion import expand
from enginebuild_api.resources.typos import did_you_mean, nearest
from enginebuild_cli.errors import UnreadableInputError, opened
from enginebuild_cli.parsing import ParseError, parse_documents

MAX_FILE_BYTES = 8 << 20
KINDS = (KIND, SET_KIND)

_MAX_PROBLEMS = 20
_SUFFIXES = (".yaml", ".yml", ".json")
# The API server refuses other keys, though we read only some of these.
_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "uid", "resourceVersion", "generation", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
    *("ownerReferences", "finalizers", "managedFields"),
)

_Resource = TypeVar("_Resource", EngineBuild, EngineBuildSet)


@dataclass(frozen=True)
class Group:
    """The builds that one document stands for."""

    builds: list[EngineBuild]
    build_set: EngineBuildSet | None = None


def read_builds(filenames: str | Sequence[str]) -> list[EngineBuild]:
    """Every EngineBuild in some files or folders, and every member of a set."""
    return [build for group in read_groups(filenames) for build in group.builds]


def read_groups(filenames: str | Sequence[str]) -> list[Group]:
    """A document's status is ignored."""
    return [
        _members(source, document) if document["kind"] == SET_KIND else Group([_parsed(EngineBuild, source, document)])
        for source, document in read_documents(filenames)
    ]


def read_documents(filenames: str | Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Those of our kinds, each with the words that say where it is."""
    names = [filenames] if isinstance(filenames, str) else filenames
    documents = [found for name in names for found in _our_documents(name)]
    if not documents:
        raise UnreadableInputError(f"{', '.join(map(_shown, names))} holds no document with `kind: {KIND}`")
    return documents


def read_model_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(_read(str(path)))
    except (ValueError, RecursionError) as error:
        raise UnreadableInputError(f"--model-config: {path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise UnreadableInputError(f"--model-config: {path} is not a JSON object")
    return config


def _our_documents(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    is_folder = name != "-" and Path(name).is_dir()
    files = sorted(str(path) for path in Path(name).glob("*") if path.suffix in _SUFFIXES) if is_folder else [name]
    for file in files:
        try:
            objects = list(_objects(parse_documents(_read(file))))
        except ParseError as error:
            raise UnreadableInputError(f"{_shown(file)}: {error}") from None
        for number, document in enumerate(objects, 1):
            source = f"{_shown(file)}, document {number}," if len(objects) > 1 else _shown(file)
            if _is_ours(source, document):
                yield source, document


def _read(filename: str) -> bytes:
    with opened(filename) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableInputError(f"{_shown(filename)} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data


def _objects(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif isinstance(document, dict):
            is_list = str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list)
            yield from _objects(document["items"]) if is_list else [document]


def _is_ours(source: str, document: dict[str, Any]) -> bool:
    """A document that was meant for us but has no kind of ours must not be skipped silently."""
    kind, version = document.get("kind"), str(document.get("apiVersion"))
    if kind in KINDS:
        return True
    if version.startswith(f"{GROUP}/") or nearest(str(kind), KINDS, cutoff=0.85):
        problem = f"has the unknown kind {kind!r}" if kind else "has no `kind`"
        raise UnreadableInputError(f"{source} {problem}{did_you_mean(nearest(str(kind), KINDS) or KIND)}")
    return False


def _members(source: str, document: dict[str, Any]) -> Group:
    build_set = _parsed(EngineBuildSet, source, document)
    try:
        members = expand(build_set)
    except InvalidResourceError as error:
        raise _invalid(source, SET_KIND, error.problems) from None
    # A fault of the template is in every member, and is reported once.
    affected: dict[str, list[str]] = {}
    for member in members:
        for problem in member.problems:
            affected.setdefault(problem, []).append(member.name)
    problems = [
        f"{first}{f' and {len(rest)} more' if rest else ''}: {problem}" for problem, (first, *rest) in affected.items()
    ]
    if problems:
        raise _invalid(source, SET_KIND, problems)
    return Group([member.build() for member in members], build_set)


def _parsed(model: type[_Resource], source: str, document: dict[str, Any]) -> _Resource:
    metadata = document.get("metadata")
    problems = [
        f"metadata.{key}: unknown field{did_you_mean(nearest(key, _METADATA))}"
        for key in (list(metadata)[:100] if isinstance(metadata, dict) else ())
        if key not in _METADATA
    ]
    try:
        resource = parse_resource(model, document | {"status": None})
        if not problems:
            return resource
    except InvalidResourceError as error:
        problems += error.problems
    raise _invalid(source, model.__name__, problems)


def _invalid(source: str, kind: str, problems: list[str]) -> UnreadableInputError:
    return UnreadableInputError("\n  ".join([f"{source} is not a valid {kind}:", *problems[:_MAX_PROBLEMS]]))


def _shown(filename: str) -> str:
    return "standard input" if filename == "-" else filename
