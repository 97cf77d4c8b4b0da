"""Reads rows from the files of a data set."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec.sources import Dataset
from enginebuild_builder.data.columns import row_of, text_columns
from enginebuild_builder.data.formats import READERS, DataError, read_records, suffix_of
from enginebuild_builder.data.rows import Row
from enginebuild_builder.sources.base import OpenSource

_NOT_DATA = re.compile(r"(readme|licen[sc]e)\b.*|dataset_(infos?|dict)\.json|state\.json|\..*", re.IGNORECASE)


def read_dataset(source: OpenSource, dataset: Dataset, splits: tuple[str, ...], most: int) -> list[Row]:
    """The first `most` distinct rows. Files beyond those are not downloaded."""
    rows: dict[str, Row] = {}
    for name in _files(source, dataset, splits):
        source.fetch([name])
        try:
            for where, record in read_records(source.folder([name]) / name, text_columns(dataset)):
                if row := row_of(record, dataset, where):
                    rows.setdefault(row.text, row)
                if len(rows) == most:
                    return list(rows.values())
        except DataError as error:
            raise BuildError(Reason.SOURCE_CORRUPT, f"{source.field}: {name} {error}.") from None
    if not rows:
        raise BuildError(Reason.SOURCE_CORRUPT, f"{source.field}: the data set has no row with text in it.")
    return list(rows.values())


def _files(source: OpenSource, dataset: Dataset, splits: tuple[str, ...]) -> list[str]:
    names = sorted(name for name in source.names() if suffix_of(name) in READERS)
    if dataset.file:
        names = [name for name in names if name == dataset.file or fnmatchcase(name, dataset.file)]
    else:
        names = [name for name in names if not any(map(_NOT_DATA.fullmatch, PurePosixPath(name).parts))]
        names = next(filter(None, (_of_split(names, split) for split in splits)), names)
    if not names:
        wanted = f"matches file {dataset.file!r} and " if dataset.file else ""
        message = f"{source.field}: no file {wanted}ends in {', '.join(READERS)}. It holds {source.sample_names()}."
        raise BuildError(Reason.SOURCE_NOT_FOUND, message)
    return names


def _of_split(names: Collection[str], split: str) -> list[str]:
    return [name for name in names if split in re.split(r"[^a-z]+", name.lower())]
