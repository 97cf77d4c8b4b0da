"""Rounds to FP8 under each kind of scale. The bits are ModelOpt's, without the seconds that it takes to import."""

import torch
from torch import Tensor

from enginebuild_api.formats import FP8, TILE, Format
from enginebuild_builder.modeling.codecs import as_fp8, scale_for
from enginebuild_builder.quantize.linear import QuantizedLinear
from enginebuild_builder.quantize.shared_inputs import SharedInput


def quantize_fp8(shared: SharedInput, scheme: Format, joined: bool) -> dict[str, QuantizedLinear]:
    """`joined` modules get one scale."""
    weights = {name: linear.get_parameter("weight") for name, linear in shared.linears.items()}
    if scheme.scaling != "tensor":
        return {name: _by_tile(each) if scheme.scaling == "tile" else _by_row(each) for name, each in weights.items()}
    assert shared.amax is not None
    input_scale = _scale(shared.amax)
    common = _scale(torch.stack([each.abs().amax() for each in weights.values()])) if joined else None
    scales = {name: _scale(each.abs().amax()) if common is None else common for name, each in weights.items()}
    return {
        name: QuantizedLinear(as_fp8(weights[name], scale), scale, None, input_scale, None)
        for name, scale in scales.items()
    }


def quantize_fp8_stack(stack: Tensor, weight_amax: Tensor, input_amax: Tensor) -> list[QuantizedLinear]:
    """[experts, matrices, outputs, inputs], with an amax for each expert. Its matrices share a scale."""
    scales, input_scale = scale_for(weight_amax.float().view(-1, 1, 1, 1), FP8.largest, 1), _scale(input_amax)
    each_matrix = zip(
        as_fp8(stack, scales).flatten(0, 1), scales.repeat_interleave(stack.shape[1])[:, None], strict=True
    )
    return [QuantizedLinear(weight, scale, None, input_scale, None) for weight, scale in each_matrix]


def _scale(amax: Tensor) -> Tensor:
    return scale_for(amax.float(), FP8.largest).reshape(1)


def _by_row(weight: Tensor) -> QuantizedLinear:
    scales = scale_for(weight.abs().amax(1, keepdim=True).float(), FP8.largest, 1)
    return QuantizedLinear(as_fp8(weight, scales), scales[:, 0], None, None, None)


def _by_tile(weight: Tensor) -> QuantizedLinear:
    tiles = weight.view(len(weight) // TILE, TILE, -1, TILE)
    scales = scale_for(tiles.abs().amax(3, keepdim=True).float().amax(1, keepdim=True), FP8.largest, 1)
    return QuantizedLinear(as_fp8(tiles, scales).view(weight.shape), scales, None, None, None)
