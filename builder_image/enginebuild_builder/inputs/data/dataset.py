"""Reads rows from the files of a data set."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec.sources import DataFiles, Dataset
from enginebuild_builder.inputs.data.arrow_files import read_arrow
from enginebuild_builder.inputs.data.columns import columns_of, row_of
from enginebuild_builder.inputs.data.csv_files import read_csv
from enginebuild_builder.inputs.data.json_files import read_json, read_json_lines
from enginebuild_builder.inputs.data.records import Columns, DataError, Records
from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.inputs.data.text_files import read_text
from enginebuild_builder.inputs.sources.base import OpenSource

T = TypeVar("T")

CALIBRATION_SPLITS = ("train",)
EVALUATION_SPLITS = ("test", "validation", "valid", "val", "eval", "dev")
_NOT_DATA = re.compile(r"(readme|licen[sc]e)\b.*|dataset_(infos?|dict)\.json|state\.json|\..*", re.IGNORECASE)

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


def read_dataset(source: OpenSource, dataset: Dataset, splits: tuple[str, ...]) -> Iterator[Row]:
    """Its distinct rows."""
    seen: set[bytes] = set()
    rows = read_files(source, dataset, splits, columns_of(dataset), lambda record, at: row_of(record, dataset, at))
    for where, row in rows:
        if (identity := identity_of(row)) not in seen:
            seen.add(identity)
            yield row.replace(where=where)
    if not seen:
        raise BuildError(Reason.SOURCE_CORRUPT, source.field, "the data set has no row with text in it.")


def read_files(
    source: OpenSource,
    files: DataFiles,
    splits: tuple[str, ...],
    columns: Columns,
    make: Callable[[Any, str], T | None],
) -> Iterator[tuple[str, T]]:
    """What `make` makes of each record, with its place. A file is downloaded when its first record is asked for."""
    for name in _files(source, files, splits):
        source.fetch([name])
        try:
            for where, record in read_records(source.folder([name]) / name, columns):
                if (made := _made(make, record, where)) is not None:
                    yield f"{name} at {where}", made
        except DataError as error:
            raise BuildError(
                Reason.SOURCE_CORRUPT, source.field, f"{name} {error.fault}.", f"{error.remedy}."
            ) from None


def identity_of(row: Row) -> bytes:
    """Rows with the same text are one row."""
    return hashlib.sha256(row.text.encode()).digest()


def _made(make: Callable[[Any, str], T], record: Any, where: str) -> T:
    try:
        return make(record, where)
    except RecursionError:
        raise DataError(f"is nested too deeply at {where}", "Correct or remove that row") from None


def data_files(names: Iterable[str], dataset: DataFiles, splits: tuple[str, ...]) -> list[str]:
    """Those that are read, of a source's."""
    readable = sorted(name for name in names if suffix_of(name) in READERS)
    if dataset.file:
        return [name for name in readable if name == dataset.file or fnmatchcase(name, dataset.file)]
    readable = [name for name in readable if not any(map(_NOT_DATA.fullmatch, PurePosixPath(name).parts))]
    return next(filter(None, (_of_split(readable, split) for split in splits)), readable)


def _files(source: OpenSource, dataset: DataFiles, splits: tuple[str, ...]) -> list[str]:
    if not (names := data_files(source.names(), dataset, splits)):
        wanted = f"matches file {dataset.file!r} and " if dataset.file else ""
        message = f"no file {wanted}ends in {', '.join(READERS)}. It holds {source.sample_names()}."
        raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, message)
    return names


def _of_split(names: Collection[str], split: str) -> list[str]:
    return [name for name in names if split in re.split(r"[^a-z]+", name.lower())]


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def read_records(path: Path, columns: Columns) -> Records:
    try:
        yield from READERS[suffix_of(path.name)](path, columns)
    except UnicodeError:
        raise DataError("is not UTF-8 text", "Save it as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise DataError("is not a whole gzip file", "Copy it again") from None
