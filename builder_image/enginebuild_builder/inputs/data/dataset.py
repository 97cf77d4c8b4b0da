"""Reads rows from the files of a data set."""

import hashlib
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec.sources import Dataset
from enginebuild_builder.inputs.data.columns import columns_of, row_of
from enginebuild_builder.inputs.data.formats import READERS, read_records, suffix_of
from enginebuild_builder.inputs.data.records import DataError
from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.inputs.sources.base import OpenSource

_NOT_DATA = re.compile(r"(readme|licen[sc]e)\b.*|dataset_(infos?|dict)\.json|state\.json|\..*", re.IGNORECASE)


def read_dataset(source: OpenSource, dataset: Dataset, splits: tuple[str, ...]) -> Iterator[Row]:
    """Its distinct rows. A file is downloaded when its first row is asked for."""
    seen: set[bytes] = set()
    for name in _files(source, dataset, splits):
        source.fetch([name])
        try:
            for where, record in read_records(source.folder([name]) / name, columns_of(dataset)):
                if (row := _row(record, dataset, where)) and (identity := identity_of(row)) not in seen:
                    seen.add(identity)
                    yield row.replace(where=f"{name} at {where}")
        except DataError as error:
            raise BuildError(
                Reason.SOURCE_CORRUPT, source.field, f"{name} {error.fault}.", f"{error.remedy}."
            ) from None
    if not seen:
        raise BuildError(Reason.SOURCE_CORRUPT, source.field, "the data set has no row with text in it.")


def identity_of(row: Row) -> bytes:
    """Rows with the same text are one row."""
    return hashlib.sha256(row.text.encode()).digest()


def _row(record: Any, dataset: Dataset, where: str) -> Row | None:
    try:
        return row_of(record, dataset, where)
    except RecursionError:
        raise DataError(f"is nested too deeply at {where}", "Correct or remove that row") from None


def _files(source: OpenSource, dataset: Dataset, splits: tuple[str, ...]) -> list[str]:
    names = sorted(name for name in source.names() if suffix_of(name) in READERS)
    if dataset.file:
        names = [name for name in names if name == dataset.file or fnmatchcase(name, dataset.file)]
    else:
        names = [name for name in names if not any(map(_NOT_DATA.fullmatch, PurePosixPath(name).parts))]
        names = next(filter(None, (_of_split(names, split) for split in splits)), names)
    if not names:
        wanted = f"matches file {dataset.file!r} and " if dataset.file else ""
        message = f"no file {wanted}ends in {', '.join(READERS)}. It holds {source.sample_names()}."
        raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, message)
    return names


def _of_split(names: Collection[str], split: str) -> list[str]:
    return [name for name in names if split in re.split(r"[^a-z]+", name.lower())]
