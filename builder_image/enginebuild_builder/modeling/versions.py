"""All that differs between transformers 4 and 5, and between versions of ModelOpt."""

from collections.abc import Mapping
from typing import Any

from enginebuild_builder.system.machine import library_version

# What a decoder layer calls its KV cache.
CACHE_ARGUMENTS = ("past_key_values", "past_key_value")
# transformers 5's class for a tokenizer that is only its tokenizer.json, and 4's.
GENERIC_TOKENIZER_5, GENERIC_TOKENIZER_4 = "TokenizersBackend", "PreTrainedTokenizerFast"


def is_transformers_4() -> bool:
    return str(library_version("transformers")).startswith("4.")


def rope_keys_for_4(rope_parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """transformers 4 ignores the `rope_parameters` that 5 writes, and would run with the default rope."""
    rope, keys = dict(rope_parameters or {}), {}
    if "sliding_attention" in rope:
        keys["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = dict(rope["full_attention"])
    keys |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    return keys if rope.get("rope_type", rope.get("type", "default")) == "default" else keys | {"rope_scaling": rope}


def special_tokens_for_4(tokenizer_config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 writes a list under `extra_special_tokens`, where 4 expects a mapping."""
    extra = tokenizer_config.get("extra_special_tokens")
    return {"additional_special_tokens": extra} if isinstance(extra, list) else {}


def tokenizer_options(tokenizer_config: Mapping[str, Any]) -> dict[str, Any]:
    """What the installed transformers needs to load a tokenizer that either version saved."""
    tokens = special_tokens_for_4(tokenizer_config)
    return tokens | {"extra_special_tokens": {}} if tokens and is_transformers_4() else {}


def quant_cfg(quantizers: Mapping[str, Any]) -> Any:
    """From patterns to their quantizers' settings, or None. Older ModelOpt takes a mapping, and newer a list."""
    from modelopt.torch.quantization import FP8_DEFAULT_CFG

    if isinstance(FP8_DEFAULT_CFG["quant_cfg"], dict):
        return {pattern: settings or {"enable": False} for pattern, settings in quantizers.items()}
    return [
        {"quantizer_name": pattern, "enable": bool(settings), **({"cfg": settings} if settings else {})}
        for pattern, settings in quantizers.items()
    ]


def quantization_config(file: Mapping[str, Any]) -> dict[str, Any]:
    """config.json's, from hf_quant_config.json. Older ModelOpt leaves the group size out."""
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format

    size = file["quantization"].get("group_size")
    return dict(convert_hf_quant_config_format(file)) | ({"group_size": size} if size else {})
