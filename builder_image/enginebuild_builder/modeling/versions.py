"""All that differs between transformers 4 and 5, and between versions of ModelOpt."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from enginebuild_builder.system.machine import library_version

# What a decoder layer calls its KV cache.
CACHE_ARGUMENTS = ("past_key_values", "past_key_value", "layer_past")
# transformers 5's class for a tokenizer that is only its tokenizer.json, and 4's.
GENERIC_TOKENIZER_5, GENERIC_TOKENIZER_4 = "TokenizersBackend", "PreTrainedTokenizerFast"


class Conversion(NamedTuple):
    """How transformers makes some of a model's tensors from stored ones."""

    sources: list[str]
    targets: list[str]
    # From the sources, by name, to the targets.
    convert: Callable[[Mapping[str, Any]], dict[str, Any]]
    is_renaming: bool = False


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


def without_weights(build: Callable[[], Any]) -> Any:
    """The model that `build` makes, with parameters that take no memory and with the buffers that it computes."""
    import torch

    if is_transformers_4():
        from accelerate import init_empty_weights
        from transformers.modeling_utils import no_init_weights

        with no_init_weights(), init_empty_weights(include_buffers=False):
            model = build()
        model.tie_weights()
        return model
    with torch.device("meta"):
        model = build()
    for parameter in model.parameters():
        parameter._is_hf_initialized = True
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros(buffer.shape, dtype=buffer.dtype))
    model.initialize_weights()
    return model


def kept_in_float32(model: Any) -> Callable[[str], bool]:
    """Whether the tensor of a name stays float32 in a 16-bit model. A norm would widen what linear modules read."""
    patterns = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    return lambda name: "norm" not in name and any(re.search(each.replace("*", ".*"), name) for each in patterns)


def conversions(model: Any, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[Conversion]:
    """For those of the stored tensors that the model has a place for."""
    wanted = model.state_dict()
    if not is_transformers_4():
        yield from _conversions_5(model, shapes, wanted)
        return
    prefix = f"{model.base_model_prefix}."
    for source in shapes:
        renamings = (re.subn(old, new, source) for old, new in model._checkpoint_conversion_mapping.items())
        name = next((name for name, count in renamings if count), source)
        if target := next((each for each in (name, prefix + name, name.removeprefix(prefix)) if each in wanted), None):
            yield _renaming(source, target)


def _conversions_5(model: Any, shapes: Mapping[str, tuple[int, ...]], wanted: Collection[str]) -> Iterator[Conversion]:
    import torch
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key

    rules = get_model_conversion_mapping(model)
    renamings, converters = (
        [rule for rule in rules if isinstance(rule, kind)] for kind in (WeightRenaming, WeightConverter)
    )
    # For the first of a converter's targets, the pattern that each source matches.
    converted: dict[str, dict[str, str]] = {}
    for source in sorted(shapes, key=dot_natural_key):
        target, pattern = rename_source_key(source, renamings, converters, model.base_model_prefix, wanted)
        if target not in wanted and source in wanted:
            target, pattern = source, None
        if target in wanted and pattern is None:
            yield _renaming(source, target)
        elif target in wanted:
            converted.setdefault(target, {})[source] = pattern

    def convert(target: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
        patterns = converted[target]
        converter = deepcopy(next(each for each in converters if set(patterns.values()) <= set(each.source_patterns)))
        for source, pattern in patterns.items():
            converter.add_tensor(target, source, pattern, tensors[source])
        made = converter.convert(target, model=model, config=model.config)
        return {name: each[0] if isinstance(each, list) else each for name, each in made.items()}

    for target, patterns in converted.items():
        targets = convert(target, {name: torch.empty(shapes[name], device="meta") for name in patterns})
        yield Conversion(list(patterns), list(targets), partial(convert, target))


def _renaming(source: str, target: str) -> Conversion:
    return Conversion([source], [target], lambda tensors: {target: tensors[source]}, is_renaming=True)
