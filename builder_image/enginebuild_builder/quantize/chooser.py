"""Chooses the scales and codes of an observed layer, as each kind of checkpoint's loader needs them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.formats import Format, KvCacheFormat
from enginebuild_builder.modeling.layers import Layer
from enginebuild_builder.quantize import recipes
from enginebuild_builder.quantize.linear import SMOOTHING, QuantizedLinear
from enginebuild_builder.quantize.shared_inputs import SharedInput
from enginebuild_builder.quantize.smoothing import move_smoothing


@dataclass(frozen=True)
class Chooser:
    scheme: Format
    group_size: int | None
    dtype: torch.dtype
    # By its name, a norm's tensor that smoothing may be folded into.
    norm_tensor: Callable[[str], Tensor | None]

    def for_hugging_face(
        self, layer: Layer, inputs: list[SharedInput], cache_scales: Tensor | None
    ) -> dict[str, Tensor]:
        """The tensors that differ from the source's."""
        prefix, tensors = f"{layer.path}.", dict[str, Tensor]()
        if inputs:
            recipes.calibrate(inputs, self.scheme, self.group_size)
        for shared in inputs:
            # The runtime itself gives modules with one scale each the largest when it joins them.
            if self.scheme.scaling != "tensor":
                recipes.share_scales(shared)
            norm = self.move_smoothing(shared, prefix)
            tensors |= norm or {}
            for name, linear in recipes.export(shared, self.group_size).items():
                for kind, each in vars(linear).items():
                    if each is not None and (kind != SMOOTHING or norm is None):
                        tensors[f"{prefix}{name}.{kind}"] = each.squeeze() if each.ndim == 1 else each
        if cache_scales is not None:
            attention = next(name for name, each in layer.module.named_modules() if "Attention" in type(each).__name__)
            keys, values = cache_scales
            tensors |= {f"{prefix}{attention}.k_proj.k_scale": keys, f"{prefix}{attention}.v_proj.v_scale": values}
        return tensors

    def for_rank_files(self, path: str, inputs: list[SharedInput]) -> dict[str, QuantizedLinear]:
        """By the names of the source's weights."""
        if not (inputs and self.scheme.weights):
            return {}
        recipes.calibrate(inputs, self.scheme, self.group_size)
        linears: dict[str, QuantizedLinear] = {}
        for shared in inputs:
            # Rank files join the attention's modules. trtllm-build joins the MLP's, unless each has its own smoothing.
            if self.scheme.calibration == "max" or "self_attn.q_proj" in shared.linears:
                recipes.share_scales(shared)
            linears |= recipes.export(shared, self.group_size)
        return {f"{path}.{name}.weight": linear for name, linear in linears.items()}

    def move_smoothing(self, shared: SharedInput, prefix: str = "") -> dict[str, Tensor] | None:
        """The tensors of the norm that has taken it, if any has. None where the modules keep their own."""
        if not self.scheme.awq:
            return None
        names = {kind: f"{prefix}{shared.norm_name}.{kind}" for kind in ("weight", "bias")}
        stored = {kind: tensor for kind, name in names.items() if (tensor := self.norm_tensor(name)) is not None}
        moved = move_smoothing(shared, self.scheme, stored, self.dtype)
        return moved and {names[kind]: tensor for kind, tensor in moved.items()}


def kv_scales(amax: Tensor, cache: KvCacheFormat) -> Tensor | None:
    """Of the keys and the values."""
    return (amax / cache.numbers.largest).clamp(min=cache.min_scale) if cache.numbers else None
