"""What the readers of all formats share: names of columns, limits on size, and the error."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# Each with where it is in the file, for messages.
Records = Iterator[tuple[str, Any]]

# Of a line, a record or a field: in characters, and in bytes for Parquet and Arrow. That is some 8 million tokens.
MAX_RECORD = 32 << 20

# Of a tool's schema or a call's arguments.
MAX_DEPTH = 64


class DataError(Exception):
    """`fault` follows the file's name in a message."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(f"{fault}. {remedy}")
        self.fault, self.remedy = fault, remedy


def too_long(where: str) -> DataError:
    return DataError(f"has more than {MAX_RECORD >> 20} MiB at {where}, the limit for one row", "Split or shorten it")


def column_key(name: object) -> str:
    """The form in which column names are compared."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


@dataclass(frozen=True)
class Columns:
    """The top-level columns that rows are made of, by `column_key`."""

    # Any of these may hold the text.
    text: tuple[str, ...]
    others: tuple[str, ...] = ()
    # The one that names the text's column.
    field: str = "column"


def clean(value: Any, where: str) -> str:
    if value is not None and not isinstance(value, str):
        raise DataError(f"has {type(value).__name__} at {where}, not text", "Set column to one that holds text")
    if len(text := (value or "").replace("\r\n", "\n").strip()) > MAX_RECORD:
        raise too_long(where)
    if "\0" in text:
        raise DataError(f"has a NUL character at {where}", "Save it as UTF-8")
    return _encodable(text)


def plain(value: Any, where: str, depth: int = 0) -> Any:
    """A value that can be stored as JSON. Parquet's may hold dates and bytes."""
    if depth > MAX_DEPTH:
        raise DataError(f"is nested more than {MAX_DEPTH} levels deep at {where}", "Correct or remove that row")
    if isinstance(value, dict):
        return {_encodable(str(key)): plain(each, where, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, where, depth + 1) for each in value]
    return value if value is None or isinstance(value, int | float) else _encodable(str(value))


def as_json(value: Any) -> str:
    return _encodable(json.dumps(value, ensure_ascii=False, default=str))


def parsed(value: Any) -> Any:
    """A list or an object that a cell holds as JSON text, as CSV must. Any other value is as it was."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()
