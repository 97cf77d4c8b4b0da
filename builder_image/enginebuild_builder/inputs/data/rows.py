"""The rows that prepare drew, as the stages read them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, TypeAdapter

from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.records import Record


class Placed(Record):
    # Its file and line. They are kept out of the rows' digest, so that moving a row builds nothing again.
    where: str = Field("", exclude=True)


T = TypeVar("T", bound=Placed)


class Row(Placed):
    # For a conversation, its tools and turns one after another.
    text: str
    messages: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]] | None = None
    summary: str | None = None
    # What it had that cannot be used, such as images.
    left_out: tuple[str, ...] = Field((), exclude=True)


ROWS = TypeAdapter(list[Row])


def write_rows(path: Path, rows: list[T], kind: TypeAdapter[list[T]]) -> Fetched:
    data = kind.dump_json(rows, exclude_none=True)
    path.write_bytes(data)
    _places(path).write_text(json.dumps([row.where for row in rows]))
    digest = files_digest({path.name: hashlib.sha256(data).hexdigest()})
    return Fetched(folder=str(path.parent), files=[path.name], digest=digest)


def read_rows(inputs: Mapping[str, Fetched], field: str) -> list[Row]:
    """`field` is CALIBRATION_DATA or EVALUATION_DATA. A build that needs no such data has no rows."""
    return read_placed(inputs[field], ROWS) if field in inputs else []


def read_placed(written: Fetched, kind: TypeAdapter[list[T]]) -> list[T]:
    path = Path(written.folder, *written.files)
    rows = kind.validate_json(path.read_bytes())
    if not _places(path).exists():
        return rows
    return [row.replace(where=where) for row, where in zip(rows, json.loads(_places(path).read_bytes()), strict=True)]


def _places(path: Path) -> Path:
    return path.with_suffix(".places.json")
