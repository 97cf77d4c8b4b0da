"""What is around a model's decoder: its head and its towers. A model without a decoder is refused here."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from enginebuild_api.models.families import OTHER_HEAD, USUAL_HEADS, family_of, with_usual_head
from enginebuild_api.models.spellings import DECODER_SECTIONS
from enginebuild_api.models.values import section, unsupported

_WRAPPER = "ForConditionalGeneration"
_TOWERS = ("vision_config", "audio_config")
# Some encoders have a decoder's config, and differ only in their class.
_ENCODER_NAME = re.compile("bert|^esm|encoder|bidirectional", re.IGNORECASE)
# For a tower whose config leaves its size out.
_USUAL_TOWER = {"layers": 32, "width": 1280}
_TOWER_KEYS = {
    "layers": ("num_hidden_layers", "depth", "vt_num_hidden_layers", "encoder_layers"),
    "width": ("embed_dim", "hidden_size", "vt_hidden_size", "d_model"),
}


def task_of(architecture: str, config: Mapping[str, Any]) -> Literal["generate", "score", "embed"]:
    if family_of(architecture).known or architecture.endswith(USUAL_HEADS):
        return "generate"
    parts = [config, *(section(config, name) for name in DECODER_SECTIONS)]
    if any(map(_has_encoder, parts)) or _ENCODER_NAME.search(architecture):
        problem = "it is or has a text encoder"
    elif architecture.endswith(_WRAPPER) and is_wrapped(architecture, config):
        return "generate"
    elif not (head := OTHER_HEAD.search(architecture)):
        problem = "it neither generates text, nor scores or embeds a whole text"
    elif with_usual_head(architecture) or any("num_key_value_heads" in part for part in parts):
        return "score" if head["score"] else "embed"
    else:
        problem = "its config.json is not that of a text decoder"
    raise unsupported(f"{architecture} is not supported: {problem}.", "Use a kind of model that docs/models.md lists.")


def is_wrapped(architecture: str, config: Mapping[str, Any]) -> bool:
    sections = _TOWERS + DECODER_SECTIONS * architecture.endswith(_WRAPPER)
    return not family_of(architecture).known and any(section(config, name) for name in sections)


def tower_weights(config: Mapping[str, Any], hidden_size: int) -> int:
    """On the high side: each tower's MLPs are taken as gated, and its projector as joining 16 patches."""
    total = 0
    for tower in [section(config, name) for name in _TOWERS if section(config, name)] or [{}]:
        layers, width = (
            next((tower[key] for key in keys if type(tower.get(key)) is int and tower[key] > 0), _USUAL_TOWER[name])
            for name, keys in _TOWER_KEYS.items()
        )
        total += 16 * width * (layers * width + hidden_size) + hidden_size**2
    return total


def _has_encoder(config: Mapping[str, Any]) -> bool:
    both_ways = config.get("use_bidirectional_attention") in (True, "all") or config.get("is_causal") is False
    return both_ways or bool(config.get("is_encoder_decoder"))
