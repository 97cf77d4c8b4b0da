"""Puts smoothing where TensorRT-LLM's PyTorch backend finds it.

For W4A16 that backend reads no pre_quant_scale of the modules that it joins, and for W4A8 only the first one's.
It requires one of every other module. NVFP4 has none, so only a norm can take its smoothing.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from enginebuild_api.formats import Format
from enginebuild_builder.quantize.linear import is_joined
from enginebuild_builder.quantize.shared_inputs import SharedInput


class Placed(NamedTuple):
    # What the modules' input is multiplied by, in float32 on the host.
    scale: Tensor
    # New tensors for the norm, by `weight` and `bias`. None where the modules hold the scale, as pre_quant_scale.
    norm: dict[str, Tensor] | None


def place(
    shared: SharedInput, scale: Tensor, scheme: Format, stored: Mapping[str, Tensor], dtype: torch.dtype
) -> Placed:
    """Takes the smoothing off modules that the loader may join: into their norm, as far as that is exact.

    `stored` has the norm's unchanged tensors.
    """
    module, scale = next(iter(shared.linears)), scale.float().cpu()
    if scheme.awq and len(shared.linears) == 1 and not (is_joined(module, [module]) or module.endswith(".q_proj")):
        return Placed(scale, None)
    if not (shared.norm and stored):
        return Placed(scale, None) if scheme.widened else Placed(torch.ones_like(scale), {})
    tensors, kept = fold(shared.norm, stored, scale, dtype)
    if not (scheme.awq or torch.equal(kept, scale)):
        # Powers of two stay powers of two.
        tensors, kept = fold(shared.norm, stored, scale.where(kept == scale, 1), dtype)
    return Placed(scale, None) if scheme.widened and not torch.equal(kept, scale) else Placed(kept, tensors)


def fold(
    norm: nn.Module, stored: Mapping[str, Tensor], scale: Tensor, dtype: torch.dtype
) -> tuple[dict[str, Tensor], Tensor]:
    """New tensors for the norm, and what they multiply its output by: `scale`, in each channel that can hold it."""
    if (offset := _offset(norm, len(scale))) is None:
        return {}, torch.ones_like(scale)
    offsets = {"weight": offset, "bias": 0.0}
    old = {kind: tensor.float() + offsets[kind] for kind, tensor in stored.items()}

    def scaled(kind: str, factor: Tensor) -> Tensor:
        return (old[kind] * factor - offsets[kind]).to(stored[kind].dtype)

    def served(kind: str, factor: Tensor) -> Tensor:
        """A server may read a float32 norm into the model's type."""
        return scaled(kind, factor).to(dtype).float() + offsets[kind]

    def holds(kind: str, factor: Tensor) -> Tensor:
        """To within one rounding."""
        return (served(kind, factor) - old[kind] * factor).abs() <= torch.finfo(dtype).eps * (old[kind] * factor).abs()

    # Near -1, the weight of a norm that adds 1 has few steps. The nearest gives the scale that the channel can have.
    kept = scale.where(holds("weight", scale), served("weight", scale) / old["weight"])
    usable = (kept > 0) & kept.isfinite() & (old["weight"] != 0)
    for kind in stored:
        usable &= holds(kind, kept)
    kept = kept.where(usable, 1)
    return {kind: scaled(kind, kept).where(usable, tensor) for kind, tensor in stored.items()}, kept


def _offset(norm: nn.Module, width: int) -> float | None:
    """What the norm adds to its weight before it multiplies by it. None for a norm of any other form."""
    parameters = dict(norm.named_parameters())
    if not parameters.keys() <= {"weight", "bias"} or any(each.shape != (width,) for each in parameters.values()):
        return None
    device, generator = parameters["weight"].device, torch.Generator().manual_seed(0)
    inputs, weight, bias, scale = (torch.rand(4, width, generator=generator) + 0.5).to(device)

    def output(factor: Tensor | float, offset: float) -> Tensor:
        values = {"weight": (weight + offset) * factor - offset, "bias": bias * factor}
        own = {kind: values[kind] for kind in parameters}
        found: Tensor = torch.func.functional_call(norm, own, inputs[None, None])
        return found / factor

    return next((each for each in (0.0, 1.0) if torch.allclose(output(scale, each), output(1, each), atol=1e-4)), None)
