"""Reads the records of a data file, as people and their programs save them."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO

# Each with where it is in the file, for messages.
Records = Iterator[tuple[str, Any]]

# A JSON or text file is read whole. The other formats are streamed.
MAX_WHOLE_CHARACTERS = 512 << 20
_TITLE_ROWS = 20


class DataError(Exception):
    """Its text follows the file's name."""


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def same_name(name: object) -> str:
    """The form in which column names are compared."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def read_records(path: Path, columns: Collection[str]) -> Records:
    """`columns` are the names, by `same_name`, that tell a CSV header from the titles above it."""
    try:
        yield from READERS[suffix_of(path.name)](path, columns)
    except UnicodeError:
        raise DataError("is not UTF-8 text. Save it as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise DataError("is not a whole gzip file. Copy it again") from None


def _open_text(path: Path) -> TextIO:
    binary: IO[bytes] | gzip.GzipFile = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
    start = binary.read(len(_LFS_POINTER))
    binary.seek(0)
    if start == _LFS_POINTER:
        raise DataError("is a Git LFS pointer. Run git lfs pull")
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(binary, encoding="utf-16" if is_utf16 else "utf-8-sig")


_LFS_POINTER = b"version https://git-lfs"


def _whole_text(path: Path) -> str:
    with _open_text(path) as file:
        text = file.read(MAX_WHOLE_CHARACTERS + 1)
    if len(text) > MAX_WHOLE_CHARACTERS:
        raise DataError(f"is larger than {MAX_WHOLE_CHARACTERS >> 20} MiB. Use a sample of it, or JSON Lines")
    return text


def _json_lines(path: Path, _: Collection[str]) -> Records:
    with _open_text(path) as file:
        for number, line in enumerate(file, start=1):
            # Files that were joined end to end keep their byte order marks.
            if line := line.strip().lstrip("\ufeff"):
                try:
                    yield f"line {number}", json.loads(line)
                except (ValueError, RecursionError):
                    raise DataError(f"is not JSON at line {number}. Put one whole object on each line") from None


def _json(path: Path, columns: Collection[str]) -> Records:
    try:
        value = json.loads(_whole_text(path))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise DataError(f"is not JSON: {error.msg} at line {error.lineno}. Correct it") from None
        yield from _json_lines(path, columns)
        return
    except RecursionError:
        raise DataError("is nested too deeply. Use a list of objects") from None
    if isinstance(value, dict):
        lists = {name: item for name, item in value.items() if isinstance(item, list)}
        if len(lists) == 1 and not any(same_name(name) in columns for name in value):
            (value,) = lists.values()
        elif (
            lists
            and len(lists) == len(value)
            and all(isinstance(cell, str) for item in lists.values() for cell in item)
        ):
            value = [dict(zip(lists, cells, strict=False)) for cells in zip(*lists.values(), strict=False)]
    for number, record in enumerate(value if isinstance(value, list) else [value], start=1):
        yield f"item {number}", record


def _csv(path: Path, columns: Collection[str]) -> Records:
    csv.field_size_limit(MAX_WHOLE_CHARACTERS)
    with _open_text(path) as file:
        top = list(islice(file, _TITLE_ROWS))
        skipped, delimiter, header = _find_header(top, columns)
        file.seek(0)
        reader = csv.reader(islice(file, skipped + 1, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                where = f"line {skipped + 1 + reader.line_num}"
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise DataError(f"has more cells at {where} than its header. Quote text that holds {delimiter!r}")
                if [same_name(cell) for cell in cells] != [same_name(name) for name in header]:
                    yield where, dict(zip(header, [*cells, *[""] * len(header)], strict=False))
        except csv.Error as error:
            raise DataError(f"is not CSV at line {skipped + 1 + reader.line_num}: {error}. Check its quotes") from None


def _find_header(lines: list[str], columns: Collection[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        # The first delimiter occurs in no text: it reads a file of one column whatever its rows hold.
        splits = [(each, next(csv.reader([line], delimiter=each, skipinitialspace=True), [])) for each in "\x1f,;\t|"]
        if found := [split for split in splits if any(same_name(cell) in columns for cell in split[1])]:
            return number, *max(found, key=lambda split: len(split[1]))
    first = next((line.strip() for line in lines if line.strip()), "")
    raise DataError(f"has no header with the column {' or '.join(columns)}; it starts {first[:80]!r}. Set column")


def _arrow(path: Path, _: Collection[str]) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        is_parquet = suffix_of(path.name) == ".parquet"
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(256) if is_parquet else pyarrow.ipc.open_stream(path)
        for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), start=1):
            yield f"row {number}", record
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot be read ({error}). Copy it again") from None


def _text(path: Path, _: Collection[str]) -> Records:
    """A row is a paragraph, or a line where no blank line divides the text."""
    text = _whole_text(path).strip()
    paragraphs = re.split(r"\n\s*\n", text)
    for number, part in enumerate(paragraphs if len(paragraphs) > 1 else text.split("\n"), start=1):
        yield f"paragraph {number}", part


READERS: dict[str, Callable[[Path, Collection[str]], Records]] = {
    ".parquet": _arrow,
    ".arrow": _arrow,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _csv,
    ".tsv": _csv,
    ".json": _json,
    ".txt": _text,
}
