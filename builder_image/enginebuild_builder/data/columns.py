"""Finds the text in a record."""

import json
from collections.abc import Mapping
from typing import Any

from enginebuild_api.spec.sources import Dataset
from enginebuild_builder.data.formats import DataError, same_name
from enginebuild_builder.data.rows import Row

_TEXT_COLUMNS = ("text", "article", "messages", "conversations", "content", "document", "prompt")
_SUMMARY_COLUMNS = ("highlights", "summary")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def text_columns(dataset: Dataset) -> tuple[str, ...]:
    return (same_name(dataset.column),) if dataset.column else _TEXT_COLUMNS


def row_of(record: Any, dataset: Dataset, where: str) -> Row | None:
    """None for a blank record."""
    value, summary = record, None
    if isinstance(record, Mapping):
        cells = {same_name(name): cell for name, cell in record.items()}
        if all(cell in (None, "") for cell in cells.values()):
            return None
        value = _cell(cells, text_columns(dataset), "column", where)
        if dataset.summary_column:
            summary = _cell(cells, (same_name(dataset.summary_column),), "summaryColumn", where)
        else:
            summary = next((cells[name] for name in _SUMMARY_COLUMNS if name in cells), None)
    value = _unpacked(value)
    messages = [_message(turn, where) for turn in value] if isinstance(value, list) else None
    text = (
        "\n".join(message["content"] for message in messages).strip() if messages is not None else _clean(value, where)
    )
    return Row(text=text, messages=messages, summary=_clean(summary, where) or None) if text else None


def _cell(cells: Mapping[str, Any], names: tuple[str, ...], field: str, where: str) -> Any:
    for name in names:
        if name in cells:
            return cells[name]
    raise DataError(f"has no column {' or '.join(names)} at {where}, only {', '.join(list(cells)[:12])}. Set {field}")


def _unpacked(value: Any) -> Any:
    """CSV holds a conversation as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("[{") and ('"role"' in value or '"from"' in value):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _message(turn: Any, where: str) -> dict[str, str]:
    role = turn.get("role") or turn.get("from") if isinstance(turn, Mapping) else None
    if not isinstance(role, str):
        raise DataError(f"has a list at {where} that is not chat messages. Give each a role and a content")
    content = turn.get("content") or turn.get("value")
    if isinstance(content, list):
        content = "\n".join(str(part.get("text") or "") for part in content if isinstance(part, Mapping))
    return {"role": _SHAREGPT_ROLES.get(role, role), "content": _clean(content, where)}


def _clean(value: Any, where: str) -> str:
    if value is not None and not isinstance(value, str):
        raise DataError(f"has {type(value).__name__} at {where}, not text. Set column to one that holds text")
    text = (value or "").replace("\r\n", "\n").strip()
    if "\0" in text:
        raise DataError(f"has a NUL character at {where}. Save it as UTF-8")
    return text.encode(errors="replace").decode()
