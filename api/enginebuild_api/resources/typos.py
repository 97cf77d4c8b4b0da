"""Guesses what a mistyped field or value was meant to be."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

_LONGEST_NAME = 100


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Case and punctuation do not count, so max_batch_size finds maxBatchSize."""
    by_letters = {_letters(choice): choice for choice in choices}
    found = difflib.get_close_matches(_letters(word[:_LONGEST_NAME]), by_letters, n=1, cutoff=cutoff)
    return by_letters[found[0]] if found else None


def did_you_mean(guess: str | None) -> str:
    return f"; did you mean {guess}?" if guess else ""


def hint_for(root: type[BaseModel], details: ErrorDetails) -> str:
    """What to add to the text of a validation error."""
    kind, given = details["type"], details["input"]
    if kind == "extra_forbidden":
        *parents, name = (part for part in details["loc"] if isinstance(part, str))
        return did_you_mean(_meant_field(root, tuple(parents), name))
    if kind in ("literal_error", "enum") and isinstance(given, str):
        return did_you_mean(nearest(given, re.findall(r"'([^']*)'", details["ctx"]["expected"]), cutoff=0.6))
    if kind in ("string_type", "literal_error", "enum") and isinstance(given, int | float):
        return f"; YAML reads this value as {str(given).lower()}, so put it in quotes if it is text"
    if kind == "string_pattern_mismatch" and str(details["loc"][-1]).lower().endswith("name"):
        return "; a Kubernetes name has lower-case letters, digits, - and ." * ("A-Z" not in details["ctx"]["pattern"])
    if kind in ("int_type", "float_type", "bool_type") and isinstance(given, str):
        return f", not the text {given[:_LONGEST_NAME]!r}"
    return ""


def _meant_field(root: type[BaseModel], parents: Sequence[str], name: str) -> str | None:
    """A sibling of nearly that name, or else a field of that very name at another depth."""
    paths = list(_paths(root, ()))
    if sibling := nearest(name, [path[-1] for path in paths if path[:-1] == parents]):
        return sibling
    elsewhere = [path for path in paths if _letters(path[-1]) == _letters(name) and path[0] == "spec"]
    shared = [sum(a == b for a, b in zip(path, parents, strict=False)) - len(path) / 10 for path in elsewhere]
    return ".".join(elsewhere[shared.index(max(shared))]) if elsewhere else None


def _paths(annotation: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            child = (*path, field.alias or name)
            yield child
            yield from _paths(field.annotation, child)
    for argument in get_args(annotation):
        yield from _paths(argument, path)


def _letters(word: str) -> str:
    return re.sub(r"[^a-z0-9]", "", word.lower())
