"""CSV and TSV, as spreadsheets save them."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from enginebuild_builder.inputs.data.records import MAX_RECORD, Columns, DataError, Records, column_key, too_long
from enginebuild_builder.inputs.data.text_files import lines_of

_TITLE_ROWS = 20
_LONGEST_HEADER = 1 << 20


def read_csv(path: Path, columns: Columns) -> Records:
    csv.field_size_limit(MAX_RECORD + 1)
    last, delimiter, header = _find_header(path, columns)
    names, start = [column_key(name) for name in header], last + 1

    def lines() -> Iterator[str]:
        """A quoted cell may go on for any number of lines."""
        nonlocal last
        characters = 0
        for last, line in islice(lines_of(path), start - 1, None):
            characters = len(line) + (characters if last > start else 0)
            if characters > MAX_RECORD + 1:
                raise too_long(f"line {start}")
            yield line

    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            where, start = f"line {start}", last + 1
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(f"has more cells at {where} than its header", f"Quote text that holds {delimiter!r}")
            is_header = len(cells) == len(names) and all(
                column_key(cell[:_LONGEST_HEADER]) == name for cell, name in zip(cells, names, strict=True)
            )
            if not is_header:
                yield where, dict(zip(header, [*cells, *[""] * len(header)], strict=False))
    except csv.Error as error:
        raise DataError(f"is not CSV at line {start}: {error}", "Check its quotes") from None


def _find_header(path: Path, columns: Columns) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in islice(lines_of(path), _TITLE_ROWS):
        line = line[:_LONGEST_HEADER]
        first = first or line.strip()
        # The first delimiter occurs in no text: it reads a file of one column whatever its rows hold.
        splits = [(each, next(csv.reader([line], delimiter=each, skipinitialspace=True), [])) for each in "\x1f,;\t|"]
        if found := [split for split in splits if any(column_key(cell) in columns.text for cell in split[1])]:
            return number, *max(found, key=lambda split: len(split[1]))
    raise DataError(
        f"has no header with the column {' or '.join(columns.text)}; it starts {first[:80]!r}", f"Set {columns.field}"
    )
