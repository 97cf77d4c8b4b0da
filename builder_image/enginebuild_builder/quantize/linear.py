"""Linear modules as a loader sees them: their tensors, which it joins, and which it leaves unquantized."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate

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
