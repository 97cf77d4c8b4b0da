"""Keeps of a long row only what its first tokens can come from."""

from typing import Any

from enginebuild_builder.inputs.data.rows import Row

# Text averages about four characters a token, and the longest tokens, which are runs of spaces, have 128.
_CHARACTERS_PER_TOKEN = 32
_SPARE_CHARACTERS = 1 << 16
# No id or function's name is longer.
_STUB = 256
_END_OF_THOUGHT = "</think>"


def shortened(row: Row, tokens: int) -> Row:
    """Every turn stays, since what a template writes first can depend on those that follow."""
    most = _SPARE_CHARACTERS + _CHARACTERS_PER_TOKEN * tokens
    messages, left = [], most
    for turn in row.messages or []:
        # Templates move the system prompt and drop earlier reasoning, so neither counts against the budget.
        if turn["role"] == "system":
            messages.append(_cut(turn, most))
        else:
            messages.append(_cut(turn, most if left > 0 else _STUB))
            left -= len(turn["content"].rpartition(_END_OF_THOUGHT)[2])
    summary = row.summary and row.summary[:most]
    return row.replace(text=row.text[:most], messages=messages or None, tools=_cut(row.tools, most), summary=summary)


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, str):
        thought, end, answer = value.rpartition(_END_OF_THOUGHT)
        return thought[:most] + end + answer[:most]
    if isinstance(value, dict):
        return {key: _cut(each, most) for key, each in value.items()}
    return [_cut(each, most) for each in value] if isinstance(value, list) else value
