"""Every matrix product with a stored weight. Quantized weights and adapters differ only here."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_builder.runtime.group import Group

# A larger shard stays in its own type, and each weight is widened only while it is used.
_WIDEN_UP_TO_BYTES = 1 << 30
_FLOAT16_MAX = torch.finfo(torch.float16).max


class Weights:
    """A shard on its device."""

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype, device: torch.device) -> None:
        small = sum(tensor.nbytes for tensor in tensors.values()) <= _WIDEN_UP_TO_BYTES
        self.dtype = dtype
        self.tensors = {name: tensor.to(device, torch.float32 if small else dtype) for name, tensor in tensors.items()}


class Linear:
    """Computes in float32, so that a difference from the source comes from the files and not from rounding."""

    def __init__(self, weights: Weights, name: str, summed_over: Group | None = None) -> None:
        self._weight = weights.tensors[f"{name}.weight"]
        self._bias = weights.tensors.get(f"{name}.bias")
        self._can_overflow = weights.dtype is torch.float16
        self._summed_over = summed_over

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = torch.nn.functional.linear(inputs, self._weight.float())
        if self._summed_over:
            outputs = self._summed_over.sum(outputs)
        if self._bias is not None:
            outputs += self._bias
        if self._can_overflow:
            # A model whose activations outgrow float16 must fail here, as it would in an engine.
            outputs.masked_fill_(outputs.abs() > _FLOAT16_MAX, torch.inf)
        return outputs
