"""Reads the records of a data file, as people and their programs save them."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

from enginebuild_builder.inputs.data.arrow_files import read_arrow
from enginebuild_builder.inputs.data.csv_files import read_csv
from enginebuild_builder.inputs.data.json_files import read_json, read_json_lines
from enginebuild_builder.inputs.data.records import Columns, DataError, Records
from enginebuild_builder.inputs.data.text_files import read_text

READERS: dict[str, Callable[[Path, Columns], Records]] = {
    ".parquet": read_arrow,
    ".arrow": read_arrow,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".json": read_json,
    ".txt": read_text,
}


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, columns: Columns) -> Records:
    try:
        yield from READERS[suffix_of(path.name)](path, columns)
    except UnicodeError:
        raise DataError("is not UTF-8 text", "Save it as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise DataError("is not a whole gzip file", "Copy it again") from None
