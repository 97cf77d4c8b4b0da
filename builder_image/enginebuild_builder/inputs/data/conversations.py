"""Conversations in OpenAI's, Anthropic's and ShareGPT's forms, put into the one that chat templates read."""

from collections.abc import Iterator, Mapping
from typing import Any

from enginebuild_builder.inputs.data.chat import turn_text
from enginebuild_builder.inputs.data.records import MAX_RECORD, DataError, as_json, clean, parsed, plain, too_long
from enginebuild_builder.inputs.data.rows import Row

# Columns beside the messages that belong to the conversation.
BESIDE = ("system", "tools", "functions")
MAX_MESSAGES = 100_000
_ROLES = {"human": "user", "gpt": "assistant", "function": "tool", "observation": "tool", "function_call": "assistant"}
_CONTENTS = ("content", "value", "refusal")
# Besides the role, the content and the calls, what templates read of a message.
_KEPT = ("name", "tool_call_id", "reasoning_content", "reasoning", "thinking")


def conversation_row(turns: list[Any], beside: Mapping[str, Any], where: str) -> Row:
    """`beside` is the object that holds the turns."""
    if len(turns) > MAX_MESSAGES:
        raise DataError(f"has more than {MAX_MESSAGES:,} messages at {where}", "Split that conversation")
    reader = _Reader(where)
    messages = [message for turn in turns for message in reader.messages(turn)]
    if messages and messages[0]["role"] != "system" and (system := reader.text(beside.get("system"))):
        messages.insert(0, {"role": "system", "content": system})
    tools = reader.tools(parsed(beside.get("tools") or beside.get("functions")))
    text = "\n".join(map(turn_text, messages)).strip()
    if text and tools:
        text = f"{as_json(tools)}\n{text}"
    if len(text) > MAX_RECORD:
        raise too_long(where)
    return Row(text=text, messages=messages, tools=tools or None, left_out=tuple(reader.left_out))


class _Reader:
    def __init__(self, where: str) -> None:
        self._where = where
        self.left_out: set[str] = set()

    def messages(self, turn: Any) -> Iterator[dict[str, Any]]:
        """One, but for a turn whose parts are tools' results: each of those is a message."""
        role = turn.get("role") or turn.get("from") if isinstance(turn, Mapping) else None
        if not isinstance(role, str) or not (role := clean(role, self._where).lower()):
            raise DataError(f"has a list at {self._where} that is not chat messages", "Give each a role and a content")
        calls = _listed(parsed(turn.get("tool_calls") or turn.get("function_call")))
        content = self._content(turn, bool(calls))
        if role == "function_call":
            content, calls = None, _listed(parsed(content))
        role, kept = _ROLES.get(role, role), {key: turn.get(key) for key in _KEPT}
        if role == "tool" and not (content is None or isinstance(content, str) or _is_parts(content)):
            content = as_json(content)
        parts, results = [], []
        for part in _listed(content):
            kind = part.get("type") if isinstance(part, Mapping) else None
            if kind == "tool_use":
                calls.append(part)
            elif kind == "tool_result":
                results.append(
                    {"role": "tool", "content": part.get("content"), "tool_call_id": part.get("tool_use_id")}
                )
            elif kind == "thinking":
                kept["reasoning_content"] = part.get("thinking")
            else:
                parts.append(part)
        for result in results:
            yield from self.messages(result)
        if parts or calls or not results:
            message: dict[str, Any] = {"role": role, "content": self.text(parts)}
            message |= {key: clean(value, self._where) for key, value in kept.items() if isinstance(value, str)}
            yield message | ({"tool_calls": [self._call(call) for call in calls]} if calls else {})

    def text(self, content: Any) -> str:
        texts = []
        for part in _listed(content):
            text = part.get("text", part.get("refusal")) if isinstance(part, Mapping) else part
            if isinstance(text, str):
                texts.append(text)
            elif isinstance(part, Mapping) and "type" in part:
                self.left_out.add("images or other media")
            else:
                raise DataError(f"has a message at {self._where} whose content is neither text nor parts", "Correct it")
        return clean("\n".join(texts), self._where)

    def _call(self, call: Any) -> dict[str, Any]:
        function = call.get("function", call) if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise DataError(f"has a tool call at {self._where} without a function's name", "Correct it")
        # OpenAI's are JSON text, and templates expect an object.
        arguments = parsed(function.get("arguments") or function.get("input") or function.get("parameters") or {})
        named = {"id": call["id"]} if call.get("id") else {}
        spelled = named | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
        return dict(plain(spelled, self._where))

    def tools(self, value: Any) -> list[dict[str, Any]]:
        tools = [parsed(tool) for tool in _listed(value)]
        if not all(isinstance(tool, Mapping) for tool in tools):
            self.left_out.add("tools that are not JSON schemas")
            return []
        return list(plain([_function(tool) if "name" in tool else tool for tool in tools], self._where))

    def _content(self, turn: Mapping[str, Any], has_calls: bool) -> Any:
        if not has_calls and not any(key in turn for key in _CONTENTS):
            unread = [key for key in turn if key not in ("role", "from", *_KEPT) and isinstance(turn[key], str | list)]
            if unread:
                raise DataError(f"has a message at {self._where} with {unread[0][:60]} and no content", "Rename it")
        return next((turn[key] for key in _CONTENTS if turn.get(key) not in (None, "")), None)


def _function(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def _is_parts(content: Any) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "image_url", "document")
    return isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") in kinds for part in content
    )


def _listed(value: Any) -> list[Any]:
    return [] if value in (None, "") else list(value) if isinstance(value, list) else [value]
