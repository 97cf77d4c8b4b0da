"""A conversation as the model's chat template writes it."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from enginebuild_builder.inputs.data.rows import Row

Messages = list[dict[str, Any]]

# Some templates write today's date, and the same rows must give the same artifact on any day.
RENDER_OPTIONS = {"tokenize": False, "strftime_now": datetime(2025, 1, 1).strftime}


def render(tokenizer: Any, row: Row) -> str:
    """Raises what the template raises. Where it has no place for tool calls, they are written as JSON in their turn."""
    messages = row.messages or []

    def apply(turns: Messages) -> str:
        options = {"tools": row.tools} if row.tools else {}
        return str(tokenizer.apply_chat_template(turns, **RENDER_OPTIONS, **options))

    if not any("tool_calls" in turn for turn in messages):
        return apply(messages)
    refusals, ignored = [], False
    for turns in _spellings(messages):
        try:
            text = apply(turns)
            if text != apply([_renamed(turn) for turn in turns]):
                return text
            ignored = True
        except Exception as error:
            refusals.append(error)
    if not ignored:
        raise refusals[0]
    return apply([_without_calls(turn) | {"content": turn_text(turn)} for turn in messages])


def turn_text(turn: dict[str, Any]) -> str:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", [])]
    return "\n".join(filter(None, [turn["content"], *calls]))


def _spellings(messages: Messages) -> Iterator[Messages]:
    """Templates differ in whether arguments are an object or its JSON, and whether no content is "" or null."""
    for turns in (messages, [_with_json_arguments(turn) for turn in messages]):
        yield turns
        yield [turn | {"content": turn["content"] or None} if "tool_calls" in turn else turn for turn in turns]


def _with_json_arguments(turn: dict[str, Any]) -> dict[str, Any]:
    def spelled(arguments: Any) -> str:
        return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)

    return _changed(turn, "arguments", spelled)


def _renamed(turn: dict[str, Any]) -> dict[str, Any]:
    """A template that writes the calls gives other text for this turn."""
    return _changed(turn, "name", lambda name: f"{name}_")


def _changed(turn: dict[str, Any], key: str, change: Any) -> dict[str, Any]:
    calls = [
        call | {"function": call["function"] | {key: change(call["function"][key])}}
        for call in turn.get("tool_calls", [])
    ]
    return turn | {"tool_calls": calls} if calls else turn


def _without_calls(turn: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in turn.items() if key != "tool_calls"}
