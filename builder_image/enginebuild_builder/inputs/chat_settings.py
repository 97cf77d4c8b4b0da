"""Where the tokenizer that a trainer saved beside an adapter would chat otherwise than the model's."""

from typing import Any

from enginebuild_builder.inputs.data.tokenizer_names import CONFIG
from enginebuild_builder.inputs.sources.base import OpenSource

_TEMPLATE = "chat_template.jinja"


def other_chat_settings(adapter: OpenSource, model: OpenSource) -> list[str]:
    """Their names. A tokenizer's class supplies an end token that its files leave out, so that counts as the same."""
    template, end = _template(adapter), _end_token(adapter)
    differing = {
        "chat template": template and template != _template(model),
        "end token": end and _end_token(model) not in (None, end),
    }
    return [name for name, differs in differing.items() if differs]


def _template(source: OpenSource) -> str:
    """The default one."""
    if _TEMPLATE in source.names():
        return "\n".join(source.read(_TEMPLATE).decode("utf-8-sig", errors="replace").strip().splitlines())
    found = _setting(source, "chat_template", CONFIG, "chat_template.json")
    if isinstance(found, list):
        found = {each.get("name"): each.get("template") for each in found if isinstance(each, dict)}
    return "\n".join(str((found.get("default") if isinstance(found, dict) else found) or "").strip().splitlines())


def _end_token(source: OpenSource) -> Any:
    found = _setting(source, "eos_token", CONFIG, "special_tokens_map.json")
    return found.get("content") if isinstance(found, dict) else found


def _setting(source: OpenSource, key: str, *files: str) -> Any:
    return next(filter(None, (source.read_json(name).get(key) for name in files if name in source.names())), None)
