"""Finds the text in a record."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from enginebuild_api.resources.spec.sources import Dataset
from enginebuild_builder.inputs.data.conversations import BESIDE, conversation_row
from enginebuild_builder.inputs.data.records import Columns, DataError, clean, column_key, parsed
from enginebuild_builder.inputs.data.rows import Row

Cells = dict[str, Any]

_TEXT_COLUMNS = ("text", "article", "messages", "conversations", "content", "document", "prompt", "conversation")
_SUMMARY_COLUMNS = ("highlights", "summary")
_DEEPEST_SEARCH = 3
_NAMES_SHOWN = 12
_MESSAGES_AS_JSON = re.compile(r'\s*\[\s*\{.*?"(role|from)"', re.DOTALL)


def columns_of(dataset: Dataset) -> Columns:
    text = starts_of(dataset.column) if dataset.column else _TEXT_COLUMNS
    summary = starts_of(dataset.summary_column) if dataset.summary_column else _SUMMARY_COLUMNS
    return Columns(text, (*summary, *BESIDE))


def row_of(record: Any, dataset: Dataset, where: str) -> Row | None:
    """None for a blank record."""
    value, summary = record, None
    beside: Cells = {}
    if isinstance(record, Mapping):
        cells = cells_of(record)
        if all(cell in (None, "") for cell in cells.values()):
            return None
        value, beside = value_at(cells, dataset.column, "column", where) if dataset.column else (record, {})
        if isinstance(value, Mapping):
            value, beside = _search(cells_of(value), f"{dataset.column}." if dataset.column else "", where)
        if dataset.summary_column:
            summary = value_at(cells, dataset.summary_column, "summaryColumn", where)[0]
        else:
            summary = next((each[name] for each in (beside, cells) for name in _SUMMARY_COLUMNS if name in each), None)
    if isinstance(value, str) and _MESSAGES_AS_JSON.match(value):
        value = parsed(value)
    row = conversation_row(value, beside, where) if isinstance(value, list) else Row(text=clean(value, where))
    return row.replace(summary=clean(summary, where) or None) if row.text else None


def cells_of(value: Any) -> Cells:
    """A list's items are named by their positions."""
    named = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    return {column_key(name): cell for name, cell in named}


def starts_of(path: str) -> tuple[str, ...]:
    """A column's own name may have dots, so any start of a path may be one. The longest is first."""
    parts = column_key(path).split(".")
    return tuple(".".join(parts[:count]) for count in range(len(parts), 0, -1))


def value_at(record: Cells, path: str, field: str, where: str) -> tuple[Any, Cells]:
    """The value at a dotted path, and the cells beside it."""
    cells, rest = record, column_key(path)
    while name := next((start for start in starts_of(rest) if start in cells), None):
        if name == rest or cells[name] in (None, ""):
            return cells[name], cells
        cells, rest = cells_of(parsed(cells[name])), rest[len(name) + 1 :]
    raise _missing(record, "", (path,), field, where)


def _search(record: Cells, prefix: str, where: str) -> tuple[Any, Cells]:
    """The text column of the record, or else of the only object inside it that has one."""
    if name := _text_column(record):
        return record[name], record
    found = [(path, name, cells) for path, cells in _objects(record, prefix) if (name := _text_column(cells))]
    if not found:
        raise _missing(record, prefix, _TEXT_COLUMNS, "column", where)
    if len(found) > 1:
        paths = " and ".join(path + name for path, name, _ in found[:_NAMES_SHOWN])
        raise DataError(f"has text in {paths} at {where}", "Set column to one of them")
    _, name, cells = found[0]
    return cells[name], cells


def _text_column(cells: Cells) -> str | None:
    """In a table of mixed rows, each has every column and fills one."""
    names = [name for name in _TEXT_COLUMNS if name in cells]
    return next((name for name in names if cells[name] is not None), names[0] if names else None)


def _objects(cells: Cells, prefix: str, depth: int = _DEEPEST_SEARCH) -> Iterator[tuple[str, Cells]]:
    for name, cell in cells.items() if depth else ():
        if isinstance(cell, Mapping):
            yield (path := f"{prefix}{name}."), (inner := cells_of(cell))
            yield from _objects(inner, path, depth - 1)


def _missing(record: Cells, prefix: str, wanted: tuple[str, ...], field: str, where: str) -> DataError:
    objects = [(prefix, record), *_objects(record, prefix)]
    names = [path + name for path, cells in objects for name, cell in cells.items() if not isinstance(cell, Mapping)]
    shown = ", ".join(name[:60] for name in (names or list(record))[:_NAMES_SHOWN])
    return DataError(f"has no column {' or '.join(wanted)} at {where}, only {shown}", f"Set {field}")
