"""JSON Lines and JSON. Lines and lists are read an item at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from enginebuild_builder.inputs.data.records import MAX_RECORD, Columns, DataError, Records, column_key, too_long
from enginebuild_builder.inputs.data.text_files import lines_of, open_text

# Of a file that is one object, which is read whole.
MAX_OBJECT = 512 << 20
_BLOCK = 1 << 20
# More than the longest literal or escape, which the end of a block can cut.
_LONGEST_WORD = 16
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()


def read_json_lines(path: Path, columns: Columns) -> Records:
    for number, line in lines_of(path):
        if (line := line.strip()) == "[" and number == 1:
            yield from read_json(path, columns)
            return
        if line:
            try:
                yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                raise DataError(f"is not JSON at line {number}", "Put one whole object on each line") from None


def read_json(path: Path, columns: Columns) -> Records:
    if _has_lines(path):
        yield from read_json_lines(path, columns)
        return
    with open_text(path) as file:
        stream = _Stream(file)
        items = stream.items() if stream.peek() == "[" else _items_of_object(path, columns)
        try:
            yield from ((f"item {number}", item) for number, item in enumerate(items, start=1))
        except RecursionError:
            raise DataError("is nested too deeply", "Use a list of objects") from None


def _has_lines(path: Path) -> bool:
    """Whether the first line is a whole value, and more follows."""
    with open_text(path) as file, suppress(json.JSONDecodeError, RecursionError):
        lines = filter(_NOT_SPACE.search, iter(lambda: file.readline(MAX_RECORD + 1), ""))
        if (first := next(lines, "")).endswith("\n") and next(lines, ""):
            json.loads(first)
            return True
    return False


def _not_json(fault: str, line: int) -> DataError:
    return DataError(f"is not JSON: {fault.removesuffix(' at')} at line {line}", "Correct it")


def _items_of_object(path: Path, columns: Columns) -> Iterator[Any]:
    """An object is one record, or holds the list of records, or a list for each column."""
    with open_text(path) as file:
        if any(number * _BLOCK >= MAX_OBJECT for number, _ in enumerate(iter(lambda: file.read(_BLOCK), ""))):
            raise DataError(
                f"is one object of more than {MAX_OBJECT >> 20} MiB", "Save its rows as a list or JSON Lines"
            )
    try:
        with open_text(path) as file:
            value = json.load(file)
    except json.JSONDecodeError as error:
        raise _not_json(error.msg, error.lineno) from None
    lists = {name: item for name, item in value.items() if isinstance(item, list)} if isinstance(value, dict) else {}
    if len(lists) == 1 and not any(column_key(name) in columns.text for name in value):
        yield from next(iter(lists.values()))
    elif lists and len(lists) == len(value) and all(isinstance(cell, str) for item in lists.values() for cell in item):
        yield from (dict(zip(lists, cells, strict=True)) for cells in zip(*lists.values(), strict=False))
    else:
        yield value


class _Stream:
    """Holds the item that is being read, and at most as much again."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._lines_before = file, "", 0, 0

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found.group()

    def items(self) -> Iterator[Any]:
        self._at += 1
        number = 0
        while self.peek() != "]":
            if number and self.peek() != ",":
                raise self._error("Expecting ',' delimiter", self._at)
            self._at += bool(number)
            number += 1
            yield self._value(f"item {number}")
        self._at += 1
        if self.peek():
            raise self._error("Extra data", self._at)

    def _value(self, where: str) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_WORD
                if is_cut and len(self._text) - self._at > MAX_RECORD:
                    raise too_long(where) from None
                fault = self._error(error.msg, error.pos)
                if not (is_cut and self._read_on()):
                    raise fault from None
                continue
            self._at = end
            return value

    def _read_on(self) -> bool:
        held = len(self._text) - self._at
        if not (more := self._file.read(min(max(held, _BLOCK), MAX_RECORD + 1 - held))):
            return False
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return True

    def _error(self, fault: str, position: int) -> DataError:
        return _not_json(fault, self._lines_before + self._text.count("\n", 0, position) + 1)
