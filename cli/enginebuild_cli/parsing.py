"""Parses YAML and JSON as kubectl does, within limits. PyYAML's own loader differs on scalars and has no limits."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

MAX_DEPTH = 64
MAX_ALIAS_BYTES = 1 << 20

_WORDS = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null", None))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_RESOLVED_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")]
_SPACE = re.compile(r"\s*")
_HINTS = {
    "\t": "Indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "Replace the no-break space here with a plain one",
    "```": "Remove the Markdown fence",
    "\ufeff": "Remove the byte order mark that joining two files left here",
}
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class ParseError(Exception):
    pass


def parse_documents(data: bytes) -> list[Any]:
    # kubectl also takes JSON values one after another, which YAML does not.
    with suppress(ValueError):
        if (text := data.decode("utf-8-sig")).lstrip().startswith(("{", "[")):
            return list(_json_values(text))
    try:
        return list(_Composer(data).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        # Some builds of libyaml look ahead to a depth limit of their own.
        problem = _TOO_DEEP if "nesting depth" in str(error.problem) else f"not valid YAML: {error.problem}"
        raise ParseError(f"line {mark.line + 1 if mark else '?'}: {problem}{_hint(data, mark)}") from None
    except yaml.reader.ReaderError as error:
        raise ParseError(f"byte {error.position}: {error.reason}. Save the file as UTF-8") from None


def _hint(data: bytes, mark: Any) -> str:
    """For what pasting from a web page or a chat leaves in a file, unseen."""
    lines = data.split(b"\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
    return next((f". {hint}" for sign, hint in _HINTS.items() if any(sign.encode() in line for line in lines)), "")


def _json_values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_number)
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise ParseError(_TOO_DEEP) from None
        _check_depth(value)
        yield value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ParseError(f"duplicate key {key!r}")
        result[key] = value
    return result


def _check_depth(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise ParseError(_TOO_DEEP)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _number(text: str) -> float | int | str:
    """kubectl sends 2.0 as 2, and leaves as text what no float holds."""
    value = float(text)
    if math.isinf(value):
        return text
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


def _plain(text: str) -> Any:
    """Unlike in PyYAML, y is true, 1e3 is a number, and neither 1:30 nor a date is one."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] in "+-0123456789" else text
    if len(digits) < 70 and (integer := _INTEGER.fullmatch(digits)):
        return int(digits, 8 if integer["octal"] else 0)
    return _number(digits) if _FLOAT.fullmatch(digits) else text


class _Composer:
    def __init__(self, data: bytes) -> None:
        self._events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        # The size of all that was read, with aliases expanded, and the aliases' share of it.
        self._size = self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors = {}
                document = self._node(next(self._events), 0)
                _check_depth(document)  # An alias can put one deep value inside another.
                yield document

    def _node(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _at(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        start, self._size = self._size, self._size + 2
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _plain(event.value) if event.implicit[0] or event.tag in _RESOLVED_TAGS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - start
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, f"*{event.anchor} names no earlier, finished anchor")
        value, size = self._anchors[event.anchor]
        self._size, self._aliased = self._size + size, self._aliased + size
        if self._aliased > MAX_ALIAS_BYTES:
            raise _at(event, f"its aliases expand to more than the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in self._children():
            key, value = self._node(event, depth), self._node(next(self._events), depth)
            if isinstance(key, dict | list):
                raise _at(event, "a key must be a word. If this is a template, render it first")
            key = key if isinstance(key, str) else json.dumps(key)
            if key == "<<":
                # As in kubectl, a merge overrides the keys above it, and the first of several merged maps wins.
                for merged in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(merged, dict):
                        raise _at(event, "<< merges only mappings")
                    result |= merged
            elif key in lines:
                raise _at(event, f"duplicate key {key!r}, first set on line {lines[key]}")
            else:
                result[key], lines[key] = value, event.start_mark.line + 1
        return result


def _at(event: Any, problem: str) -> ParseError:
    return ParseError(f"line {event.start_mark.line + 1}: {problem}")
