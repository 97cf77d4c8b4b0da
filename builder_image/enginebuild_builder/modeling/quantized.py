"""How ModelOpt stores a quantized linear layer, and what its tensors mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from pydantic import BaseModel, NonNegativeInt
from torch import Tensor

from enginebuild_api.planning.quantized import NVFP4_BLOCK, is_excluded
from enginebuild_builder.modeling.rounding import (
    FP4_MAX,
    FP8_MAX,
    INT4_MAX,
    INT8_MAX,
    round_fp8,
    round_integer,
    round_nvfp4,
    scale_for,
)

Algorithm = Literal["FP8", "W8A8_SQ_PER_CHANNEL", "W8A16", "W4A16", "W4A16_AWQ", "W4A8_AWQ", "NVFP4"]
CacheAlgorithm = Literal["FP8", "INT8"]
Rounding = Callable[[Tensor, Tensor], Tensor]

AWQ = ("W4A16_AWQ", "W4A8_AWQ")
# Rank files hold these weights unquantized, and TensorRT-LLM rounds each row as it loads them.
ROUNDED_AT_LOAD: dict[str | None, float] = {"W8A16": INT8_MAX, "W4A16": INT4_MAX}
# For activations and the KV cache: how they are rounded, and the magnitude that a scale of 1 covers.
ACTIVATIONS: dict[str, tuple[Rounding, float]] = {
    "FP8": (round_fp8, FP8_MAX),
    "INT8": (round_integer, INT8_MAX),
    "W8A8_SQ_PER_CHANNEL": (round_integer, INT8_MAX),
    "W4A8_AWQ": (round_fp8, FP8_MAX),
    "NVFP4": (round_nvfp4, FP4_MAX * FP8_MAX),
}
FLOATS = (torch.float32, torch.float16, torch.bfloat16)

_BYTES = (torch.uint8, torch.int8)
_FP8 = (torch.float8_e4m3fn, *_BYTES)
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


class Spelling(NamedTuple):
    """The names of a layer's scales."""

    scale: str
    scale_2: str
    input_scale: str
    smoothing: str


RANK_FILES = Spelling(
    "weights_scaling_factor", "weights_scaling_factor_2", "activation_scaling_factor", "prequant_scaling_factor"
)
HUGGING_FACE = Spelling("weight_scale", "weight_scale_2", "input_scale", "pre_quant_scale")


class Form(NamedTuple):
    """What a stored tensor must look like. One number may have any shape."""

    shape: list[int]
    dtypes: tuple[torch.dtype, ...] = FLOATS
    optional: bool = False


class Quantization(BaseModel):
    quant_algo: Algorithm | None = None
    kv_cache_quant_algo: CacheAlgorithm | None = None
    group_size: NonNegativeInt | None = 128
    has_zero_point: Literal[False] = False
    pre_quant_scale: bool = False
    exclude_modules: list[str] | None = None

    def algorithm_of(self, module: str) -> Algorithm | None:
        return None if is_excluded(module, self.exclude_modules or ()) else self.quant_algo

    def forms(self, shape: Sequence[int], names: Spelling) -> dict[str, Form]:
        """The tensors of a quantized layer, apart from its bias."""
        (rows, columns), algorithm, one = shape, self.quant_algo, Form([])
        if algorithm == "FP8":
            forms = {"weight": Form([rows, columns], _FP8), names.scale: one}
        elif algorithm == "NVFP4":
            blocks = Form([rows, -(-columns // NVFP4_BLOCK)], _FP8)
            forms = {"weight": Form([rows, columns // 2], _BYTES), names.scale: blocks}
        elif algorithm in AWQ:
            groups = Form([rows, -(-columns // (self.group_size or columns))])
            forms = {"weight": Form([rows // 2, columns], _BYTES), names.scale: groups}
        else:
            forms = {"weight": Form([rows, columns], (torch.int8,)), names.scale: Form([rows])}
        if algorithm in ("NVFP4", "W4A8_AWQ"):
            forms[names.scale_2] = one
        if algorithm in ACTIVATIONS:
            forms[names.input_scale] = one
        if algorithm in AWQ and names is HUGGING_FACE:
            # Whether a layer must have one depends on whether the loader joins it with others.
            forms[names.smoothing] = Form([columns], optional=True)
        elif algorithm == "W8A8_SQ_PER_CHANNEL" or (algorithm in AWQ and self.pre_quant_scale):
            forms[names.smoothing] = Form([columns])
        return forms


@dataclass(frozen=True)
class Matrix:
    """A quantized layer. Its inputs are multiplied by `smoothing`, rounded, and then multiplied by `values()`."""

    algorithm: Algorithm
    weight: Tensor
    scale: Tensor
    scale_2: Tensor | None
    input_scale: Tensor | None
    smoothing: Tensor | None

    def values(self) -> Tensor:
        """The weight in float32."""
        if self.algorithm == "FP8":
            return self.weight.view(torch.float8_e4m3fn).float().mul_(self.scale)
        if self.algorithm == "NVFP4":
            assert self.scale_2 is not None
            return _scaled_by_group(
                _unpack_fp4(self.weight), self.scale.view(torch.float8_e4m3fn).float() * self.scale_2
            )
        if self.algorithm in AWQ:
            return _scaled_by_group(_unpack_int4(self.weight), self.scale)
        return self.weight.float().mul_(self.scale[:, None])

    def values_in_use(self) -> Tensor:
        """W4A8's kernels widen the weight to FP8."""
        if self.algorithm == "W4A8_AWQ" and self.scale_2 is not None:
            return round_fp8(self.values(), self.scale_2)
        return self.values()

    def smoothed(self, inputs: Tensor) -> Tensor:
        return inputs if self.smoothing is None else inputs * self.smoothing

    def rounded_inputs(self, inputs: Tensor) -> Tensor:
        if self.input_scale is None:
            return self.smoothed(inputs)
        return ACTIVATIONS[self.algorithm][0](self.smoothed(inputs), self.input_scale)

    def nearest(self, weight: Tensor) -> Tensor:
        """What plain rounding to this format makes of a weight. It uses none of the stored scales."""
        if self.algorithm == "FP8":
            return round_fp8(weight, scale_for(weight, FP8_MAX))
        if self.algorithm == "NVFP4":
            return round_nvfp4(weight, scale_for(weight, FP4_MAX * FP8_MAX))
        if self.algorithm in AWQ:
            groups = weight.unflatten(1, (self.scale.shape[1], -1))
            return round_integer(groups, scale_for(groups, INT4_MAX, -1), INT4_MAX).flatten(1)
        return round_integer(weight, scale_for(weight, INT8_MAX, -1))


def read_matrix(
    tensors: Mapping[str, Tensor], module: str, algorithm: Algorithm | None, names: Spelling, device: torch.device
) -> Matrix | None:
    """None for a module whose weight is not stored quantized."""
    weight = tensors.get(f"{module}.weight")
    if algorithm is None or weight is None or weight.element_size() > 1:
        return None

    def load(name: str) -> Tensor | None:
        tensor = tensors.get(f"{module}.{name}")
        if tensor is None:
            return None
        return tensor.to(device, torch.float32 if tensor.dtype in FLOATS else tensor.dtype)

    scale, scale_2, input_scale, smoothing = map(load, names)
    assert scale is not None, "the files check requires it"
    return Matrix(algorithm, weight.to(device), scale, scale_2, input_scale, smoothing)


def _scaled_by_group(values: Tensor, scales: Tensor) -> Tensor:
    groups: Tensor = values.unflatten(1, (scales.shape[1], -1))
    return groups.mul_(scales[:, :, None]).flatten(1)


def _unpack_int4(packed: Tensor) -> Tensor:
    """A byte holds two signed numbers: an even row's in its low half, and the next row's in its high half."""
    signed = packed.view(torch.int8)
    return torch.stack([((signed & 15) ^ 8) - 8, signed >> 4], dim=1).flatten(0, 1).float()


def _unpack_fp4(packed: Tensor) -> Tensor:
    """A byte holds two E2M1 numbers: an even column's in its low half, and the next column's in its high half."""
    numbers = torch.tensor([*_E2M1, *(-number for number in _E2M1)], device=packed.device)
    pairs = torch.stack([numbers.repeat(16), numbers.repeat_interleave(16)], dim=1)
    return torch.nn.functional.embedding(packed.view(torch.uint8).int(), pairs).flatten(1)
