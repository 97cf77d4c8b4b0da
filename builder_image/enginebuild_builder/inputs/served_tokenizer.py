"""Where a server on transformers 4 could not load a tokenizer that the builder reads."""

from typing import Any

from enginebuild_api.protocol.manifest import TOKENIZER_FOLDER
from enginebuild_builder.inputs.data.tokenizer_names import CONFIG
from enginebuild_builder.inputs.own_code import transformers_lacks
from enginebuild_builder.modeling.versions import GENERIC_TOKENIZER_4, GENERIC_TOKENIZER_5, special_tokens_for_4


def loadable(name: str, settings: Any, with_code: bool) -> Any:
    """What the artifact's JSON file `name` holds in place of the source's `settings`.

    Only a tokenizer's config changes: an engine's, which its own image serves, and one whose code is left out.
    """
    if not isinstance(settings, dict):
        return settings
    names_code = bool(settings.get("auto_map"))
    if name != f"{TOKENIZER_FOLDER}/{CONFIG}" and not (name == CONFIG and names_code and not with_code):
        return settings
    settings = dict(settings)
    if (named := settings.get("tokenizer_class")) and not (names_code and with_code) and _is_unknown(str(named)):
        settings["tokenizer_class"] = GENERIC_TOKENIZER_4
    if tokens := special_tokens_for_4(settings):
        settings |= tokens
        del settings["extra_special_tokens"]
    return settings


def _is_unknown(name: str) -> bool:
    return name == GENERIC_TOKENIZER_5 or transformers_lacks("tokenization_auto", name.removesuffix("Fast"))
