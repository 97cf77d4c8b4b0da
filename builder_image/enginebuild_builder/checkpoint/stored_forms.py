"""Finds the quantized weights among a model's tensors, whichever library stored them."""

import re
from collections.abc import Mapping
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.header import STORED_TYPES, StoredTensor
from enginebuild_builder.checkpoint.stored_description import StoredDescription
from enginebuild_builder.checkpoint.stored_layout import QuantizedWeight, corrupt, laid_out, unsupported

__all__ = ["QuantizedWeight", "is_cache_scale", "quantized_weights"]

# What follows a module's name and a dot, or a stack of experts' name and an underscore.
_ROLES = {
    "weight_scale": "scale",
    "weight_scale_inv": "scale",
    "scale_inv": "scale",
    "scale": "scale",
    "scales": "scale",
    "weight_scale_2": "scale_2",
    "weight_global_scale": "global_scale",
    "weight_zero_point": "zero_point",
    "weight_g_idx": "g_idx",
    "weight_shape": "shape",
    "pre_quant_scale": "pre_quant_scale",
    "input_scale": "input_scale",
    "activation_scale": "input_scale",
    "input_global_scale": "input_global_scale",
    "input_zero_point": "input_zero_point",
    "input_scale_ub": "input_bound",
    "output_scale": "output_scale",
}
# Plain models have tensors that end in `scale` too, but none that end in these.
_SCALES = ("weight_scale", "_scale_inv", "weight_scale_2", "weight_global_scale", "pre_quant_scale", "_proj_scales")
_OTHER_FORMS = {
    "qweight": "GPTQ or AutoAWQ",
    "absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "W_q": "HQQ",
    "_data": "Quanto",
    "_weight_qdata": "torchao",
    "codebooks": "AQLM",
    "q_weight": "EXL2",
    "trellis": "EXL3",
    "bitmask": "sparse compressed-tensors",
    "svdquant_lora_a": "SVDQuant",
}
_WIDE_FLOATS = ("F16", "BF16", "F32", "F64")
_CACHE_SCALE = re.compile(r".*(attn|attention|mixer|_proj)\.([qkv]|kv|prob)_(scale|zero_point)|.*_proj\.[kv]_bias")


def quantized_weights(folder: Path, stored: Mapping[str, StoredTensor]) -> dict[str, QuantizedWeight]:
    """By the name of the float tensor that each stands for. Raises a BuildError for one that cannot be read."""
    if other := next((name for name in stored if name.rpartition(".")[2] in _OTHER_FORMS), None):
        raise BuildError(
            Reason.UNSUPPORTED_MODEL,
            MODEL,
            f"{other} shows that the model is quantized by {_OTHER_FORMS[other.rpartition('.')[2]]}, "
            "whose form is not read.",
            "Use the model's original weights, or a copy in FP8, MXFP4, ModelOpt's or compressed-tensors' form.",
        )
    description, found = StoredDescription(folder), {}
    for name, tensor in stored.items():
        if tensor.dtype not in _WIDE_FLOATS and (plain := _stands_for(name, tensor)):
            if plain != name and plain in stored:
                raise corrupt(f"{plain} is stored twice, also as {name}")
            stem = plain.removesuffix("weight") if plain.endswith(".weight") else f"{plain}_"
            parts = {role: part for ending, role in _ROLES.items() if (part := stem + ending) in stored}
            found[plain] = laid_out({"weight": name, **parts}, stored, description)
    used = {part for weight in found.values() for part in weight.parts.values()}
    for name, tensor in stored.items():
        if tensor.dtype not in STORED_TYPES:
            raise unsupported(name, tensor)
        if name not in used and name.endswith(_SCALES):
            raise corrupt(f"{name} is a scale, but the weight that it belongs to is missing or is not quantized")
        if name not in used and tensor.dtype.startswith("F8") and not is_cache_scale(name):
            raise corrupt(f"{name} is of type {tensor.dtype}, but is neither a linear layer's weight nor its scale")
    return found


def is_cache_scale(name: str) -> bool:
    """Whether a quantized model's tensor says how attention and its KV cache are rounded. It is part of no weight."""
    return _CACHE_SCALE.fullmatch(name) is not None


def _stands_for(name: str, tensor: StoredTensor) -> str | None:
    """None for what holds no weight's codes, such as a mask or a table of experts."""
    if name.endswith((".weight", ".weight_packed")):
        return name.removesuffix("_packed")
    if name.endswith(("_proj", "_proj_blocks")) and len(tensor.shape) > 2:
        return name.removesuffix("_blocks")
    return None
