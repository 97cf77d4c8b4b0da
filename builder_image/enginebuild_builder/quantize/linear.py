"""Quantized linear modules, as the chooser hands them to a writer and as a loader joins them."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor

SMOOTHING = "pre_quant_scale"
# The modules that the loader joins, and the sibling without which it does not.
_JOINED = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), "k_proj"),
    **dict.fromkeys(("gate_proj", "up_proj"), "gate_proj"),
    **{name: name for name in ("qkv_proj", "gate_up_proj")},
}


@dataclass(frozen=True)
class QuantizedLinear:
    """The fields have the names of a Hugging Face checkpoint's tensors. A scale for a whole tensor has shape [1]."""

    weight: Tensor
    weight_scale: Tensor
    weight_scale_2: Tensor | None
    input_scale: Tensor | None
    pre_quant_scale: Tensor | None


def is_joined(module: str, modules: Collection[str]) -> bool:
    name = module.rpartition(".")[2]
    return name in _JOINED and module.removesuffix(name) + _JOINED[name] in modules
