"""How ModelOpt stores a quantized linear layer, and what its tensors mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from pydantic import BaseModel, NonNegativeInt, ValidationInfo, field_validator
from torch import Tensor

from enginebuild_api.formats import (
    BY_ALGORITHM,
    FP8,
    KV_CACHE_BY_ALGORITHM,
    MIXED,
    NVFP4_BLOCK,
    TILE,
    Format,
    KvCacheFormat,
)
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_builder.checkpoint.experts import EXPERT
from enginebuild_builder.modeling.codecs import codec_of, scale_for

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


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

_EXPERT_TILES = HUGGING_FACE._replace(scale="weight_scale_inv")


def spelling_of(module: str, scheme: Format, names: Spelling) -> Spelling:
    """TensorRT-LLM reads the tiles' scales of an expert under DeepSeek's name alone. They still multiply."""
    return _EXPERT_TILES if scheme.scaling == "tile" and EXPERT.fullmatch(module) else names


class TensorSpec(NamedTuple):
    """What a stored tensor must look like. One number may have any shape."""

    shape: list[int]
    dtypes: tuple[torch.dtype, ...] = FLOATS
    optional: bool = False


class StoredQuantization(BaseModel):
    quant_algo: str | None = None
    kv_cache_quant_algo: str | None = None
    group_size: NonNegativeInt | None = 128
    has_zero_point: Literal[False] = False
    pre_quant_scale: bool = False
    exclude_modules: list[str] | None = None
    # Of a mixed checkpoint, the settings of each linear module, and of each layer's experts.
    quantized_layers: dict[str, "StoredQuantization"] = {}

    @field_validator("quant_algo", "kv_cache_quant_algo")
    @classmethod
    def _known(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name not in ((*BY_ALGORITHM, MIXED) if info.field_name == "quant_algo" else KV_CACHE_BY_ALGORITHM):
            raise ValueError("no format has this name")
        return name

    def of(self, module: str) -> "StoredQuantization":
        """The settings that hold for one module. As in a loader, one without an entry is not quantized."""
        if self.quant_algo != MIXED:
            return self
        expert = EXPERT.fullmatch(module)
        return self.quantized_layers.get(expert[1] if expert else module, _UNQUANTIZED)

    @property
    def scheme(self) -> Format:
        """A mixed checkpoint has one only for each module."""
        return BY_ALGORITHM[None if self.quant_algo == MIXED else self.quant_algo]

    @property
    def schemes(self) -> set[Format]:
        """Those that quantize weights."""
        return {each.scheme for each in (self, *self.quantized_layers.values()) if each.scheme.weights}

    @property
    def kv_scheme(self) -> KvCacheFormat:
        return KV_CACHE_BY_ALGORITHM[self.kv_cache_quant_algo]

    @property
    def rounded_at_load(self) -> bool:
        """Rank files hold these weights unquantized, and TensorRT-LLM rounds each row as it loads them."""
        return bool(self.quant_algo) and self.quant_algo == self.scheme.build_time_algo

    def quantizes(self, module: str) -> bool:
        return bool(self.of(module).quant_algo) and not is_excluded(module, self.exclude_modules or ())

    def specs(self, module: str, shape: Sequence[int], names: Spelling) -> dict[str, TensorSpec]:
        """The tensors of a quantized layer, apart from its bias."""
        own = self.of(module)
        (rows, columns), scheme, one = shape, own.scheme, TensorSpec([])
        codec, names = codec_of(scheme.weights), spelling_of(module, scheme, names)
        down, across = (-(-size // TILE) for size in shape)
        specs = {
            "weight": TensorSpec([rows // codec.packing[0], columns // codec.packing[1]], codec.stored_types),
            names.scale: {
                "tensor": one,
                "row": TensorSpec([rows]),
                "group": TensorSpec([rows, -(-columns // (own.group_size or columns))]),
                "block": TensorSpec([rows, -(-columns // NVFP4_BLOCK)], codec_of(FP8).stored_types),
                "tile": TensorSpec([down, across] if names is _EXPERT_TILES else [down, 1, across, 1]),
            }[str(scheme.scaling)],
        }
        if scheme.scaling == "block" or scheme.widened:
            specs[names.scale_2] = one
        if scheme.inputs:
            specs[names.input_scale] = one
        if scheme.awq and names is HUGGING_FACE:
            # Whether a layer must have one depends on whether the loader joins it with others.
            specs[names.smoothing] = TensorSpec([columns], optional=True)
        elif scheme.calibration == "smoothquant" or (scheme.awq and own.pre_quant_scale):
            specs[names.smoothing] = TensorSpec([columns])
        return {f"{module}.{part}": spec for part, spec in specs.items()}


_UNQUANTIZED = StoredQuantization()


@dataclass(frozen=True)
class Matrix:
    """A quantized layer. Its inputs are multiplied by `smoothing`, rounded, and then multiplied by `values()`."""

    scheme: Format
    weight: Tensor
    scale: Tensor
    scale_2: Tensor | None
    input_scale: Tensor | None
    smoothing: Tensor | None

    def values(self) -> Tensor:
        """The weight in float32."""
        if self.scheme.scaling == "tensor":
            return codec_of(self.scheme.weights).unpack(self.weight).mul_(self.scale)
        scales = self.scale if self.scale.dim() == 2 else self.scale.reshape(-1, 1)
        if self.scheme.scaling == "tile":
            scales = tiles_by_row(self.scale, len(self.weight))
        if self.scheme.scaling == "block":
            assert self.scale_2 is not None
            scales = codec_of(FP8).unpack(scales) * self.scale_2
        groups: Tensor = codec_of(self.scheme.weights).unpack(self.weight).unflatten(1, (scales.shape[1], -1))
        return groups.mul_(scales[:, :, None]).flatten(1)

    def values_in_use(self) -> Tensor:
        """Some kernels widen the weight to the inputs' type."""
        if self.scheme.widened and self.scale_2 is not None:
            return codec_of(self.scheme.inputs).round(self.values(), self.scale_2)
        return self.values()

    def smoothed(self, inputs: Tensor) -> Tensor:
        return inputs if self.smoothing is None else inputs * self.smoothing

    def rounded_inputs(self, inputs: Tensor) -> Tensor:
        if (numbers := self.scheme.weights) and self.scheme.dynamic_inputs:
            width = math.gcd(inputs.shape[-1], TILE) if self.scheme.scaling == "tile" else inputs.shape[-1]
            groups = inputs.unflatten(-1, (-1, width))
            return codec_of(numbers).round(groups, scale_for(groups, numbers.largest, -1)).flatten(-2)
        if self.input_scale is None:
            return self.smoothed(inputs)
        return codec_of(self.scheme.inputs).round(self.smoothed(inputs), self.input_scale)

    def nearest(self, weight: Tensor) -> Tensor:
        """What plain rounding to this format makes of a weight. A wrong stored scale does not spoil it."""
        numbers, scaling = self.scheme.weights, self.scheme.scaling
        assert numbers
        if scaling == "tile":
            tiles = weight.unflatten(1, (-1, TILE)).unflatten(0, (-1, TILE))
            scales = scale_for(tiles.abs().amax(3, keepdim=True), numbers.largest, 1)
            return codec_of(numbers).round(tiles, scales).reshape(weight.shape)
        groups = weight.unflatten(1, (self.scale.shape[1] if scaling == "group" else 1, -1))
        scale = scale_for(groups, numbers.largest, -1 if scaling in ("row", "group") else None)
        if scaling in ("tensor", "block"):
            # Joined modules share a scale. It matters to a source that was rounded before, up to a power of two.
            stored = self.scale if self.scale_2 is None else self.scale_2
            scale = scale * (stored.max() / scale).log2().remainder(1).exp2().nan_to_num(1.0)
        return codec_of(numbers).round(groups, scale).flatten(1)


def tiles_by_row(scales: Tensor, rows: int) -> Tensor:
    """With a row of scales for each row of the weight."""
    return scales.flatten(1).repeat_interleave(rows // len(scales), dim=0)


def read_matrix(
    tensors: Mapping[str, Tensor], module: str, scheme: Format, names: Spelling, device: torch.device
) -> Matrix | None:
    """None for a module whose weight is not stored quantized."""
    weight = tensors.get(f"{module}.weight")
    if scheme.weights is None or weight is None or weight.element_size() > 1:
        return None

    def load(name: str) -> Tensor | None:
        tensor = tensors.get(f"{module}.{name}")
        if tensor is None or (tensor.device, tensor.dtype) == (device, torch.float32):
            return tensor
        return tensor.to(device, torch.float32 if tensor.dtype in FLOATS else tensor.dtype)

    scale, scale_2, input_scale, smoothing = map(load, spelling_of(module, scheme, names))
    assert scale is not None, "the files check requires it"
    return Matrix(scheme, weight.to(device), scale, scale_2, input_scale, smoothing)
