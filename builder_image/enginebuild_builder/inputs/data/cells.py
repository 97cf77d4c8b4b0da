"""A record's values as text and as JSON."""

import json
from contextlib import suppress
from typing import Any

from enginebuild_builder.inputs.data.records import MAX_RECORD, DataError, too_long

# Of a tool's schema or a call's arguments.
MAX_DEPTH = 64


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
