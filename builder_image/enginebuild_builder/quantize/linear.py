"""Linear modules as a loader sees them: their tensors, which it joins, and which it leaves unquantized."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from torch import Tensor, nn

from enginebuild_builder.checkpoint.header import FLOAT_TYPES, StoredTensor

_BYTES = ("F8_E4M3", "U8", "I8")
# The modules that the loader joins, and the sibling without which it does not.
_JOINED = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), "k_proj"),
    **dict.fromkeys(("gate_proj", "up_proj"), "gate_proj"),
    **{name: name for name in ("qkv_proj", "gate_up_proj")},
}


@dataclass(frozen=True)
class QuantizedLinear:
    """The fields have the names of a Hugging Face checkpoint's tensors. A whole tensor's scale has shape [] or [1]."""

    weight: Tensor
    weight_scale: Tensor
    weight_scale_2: Tensor | None
    input_scale: Tensor | None
    pre_quant_scale: Tensor | None


def is_joined(module: str, modules: Collection[str]) -> bool:
    name = module.rpartition(".")[2]
    return name in _JOINED and module.removesuffix(name) + _JOINED[name] in modules


def joined_with(module: str, modules: Collection[str]) -> list[str]:
    """Those that the loader makes one of, this one among them."""
    name = module.rpartition(".")[2]
    siblings = (module.removesuffix(name) + each for each in _JOINED if _JOINED[each] == _JOINED.get(name))
    return [each for each in siblings if each in modules] if is_joined(module, modules) else [module]


def matrix_of(module: nn.Module) -> Tensor:
    """As [outputs, inputs], which GPT-2's kind of module is not."""
    weight = module.get_parameter("weight")
    return weight if isinstance(module, nn.Linear) else weight.T


def plain_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """ModelOpt converts the modules that it is given, so it gets none of the model's own."""
    linear = nn.Linear.__new__(nn.Linear)
    nn.Module.__init__(linear)
    linear.out_features, linear.in_features = weight.shape
    linear.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    linear.register_parameter("bias", None if bias is None else nn.Parameter(bias, requires_grad=False))
    return linear


def excluded_modules(tensors: Mapping[str, StoredTensor]) -> list[str]:
    """The tensors themselves show what is unquantized, also in modules that transformers does not load."""
    matrices = {
        name.removesuffix(".weight"): each.dtype in FLOAT_TYPES
        for name, each in tensors.items()
        if len(each.shape) > 1 and not re.search(r"(_scale\w*|_bias)$", name) and each.dtype in (*FLOAT_TYPES, *_BYTES)
    }
    return exclusions([name for name in matrices if matrices[name]], [name for name in matrices if not matrices[name]])


def exclusions(plain: Collection[str], quantized: Collection[str]) -> list[str]:
    """fnmatch patterns for the whole names of the plain modules, and for no quantized one.

    A loader joins and renames modules, so a part of the model in which nothing is quantized is excluded whole.
    """
    mixed = {part for module in quantized for part in _parts(module)}
    patterns, whole = {"lm_head"}, set()
    for module in plain:
        parts = list(_parts(module))
        outermost = next((part for part in parts if part not in mixed), module)
        if outermost == module:
            patterns.add(module)
        else:
            whole.add(outermost)
        # The loader renames the pattern of an MTP layer only where it has the layer's number.
        if outermost == "mtp" and parts[1:2] == ["mtp.layers"]:
            whole.update(parts[2:3])
    for part in whole:
        # model.layers.1* would also match model.layers.10.
        too_wide = any(other.startswith(part) for other in mixed)
        patterns.update((part, f"{part}.*") if too_wide else (f"{part}*",))
    return sorted(patterns)


def _parts(module: str) -> Iterator[str]:
    """From the outermost module that holds it to the module itself."""
    return accumulate(module.split("."), "{}.{}".format)
