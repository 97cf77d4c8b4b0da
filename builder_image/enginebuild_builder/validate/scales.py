"""Compares the scales of activations and of the KV cache with ranges that are measured anew in the source.

A wrong one hardly moves the logits of a few rows, and clips or flushes values on other text.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import SCALES, at_most
from enginebuild_api.resources.results import Check
from enginebuild_builder.checkpoint.experts import EXPERT, OUTPUT_MATRICES
from enginebuild_builder.modeling.quantized import HUGGING_FACE, Matrix
from enginebuild_builder.validate.folded_norms import smoothing_of
from enginebuild_builder.validate.pairing import InputSite, Pairing, cached_ranges
from enginebuild_builder.validate.weights import matrix_of

# ModelOpt's exporter averages the smoothing of W4A8 layers that share an input, and gives them the largest of the
# scales that they had before.
_RESMOOTHED_ROOM = 2.0


class Scale(NamedTuple):
    tensor: str
    stored: float
    # What this rank's part of the layer calls for. None where the source gives no range.
    wanted: float | None
    # Parts of one layer on several ranks share the largest of their scales.
    layer: str
    # So may the layers that read one input.
    group: str
    # How far above that the scale may be, if it is the same in the whole group.
    room: float = 1.0
    # What the exporter may have raised it to.
    floor: float = 0.0


def read_scales(pairing: Pairing, ranges: Mapping[str, Tensor], device: torch.device) -> Iterator[Scale]:
    """For this rank's share of the tensors."""
    # Only W4A8's scales depend on the weights, so no other format's are sent to the device.
    device = device if any(each.widened for each in pairing.quantization.schemes) else torch.device("cpu")
    for name in pairing.mine():
        module, _, kind = name.rpartition(".")
        if cached := cached_ranges(pairing, name):
            label, wanted = pairing.label(name), _cache_scale(pairing, cached, ranges)
            floor = pairing.quantization.kv_scheme.min_scale
            yield Scale(label, float(pairing.tensors[name]), wanted, label, label, floor=floor)
        elif kind == pairing.names.input_scale and (matrix := matrix_of(pairing, module, device)):
            yield from _layer_scales(pairing, module, matrix, ranges)


def unstored_cache_scales(pairing: Pairing, ranges: Mapping[str, Tensor], latent: bool) -> Iterator[Scale]:
    """Of a PyTorchCheckpoint. Latent attention has none, and loaders take 1. Any other that is missing fails."""
    numbers = pairing.quantization.kv_scheme.numbers
    covered = {cached for name in pairing.tensors for cached in cached_ranges(pairing, name)}
    for name, amax in ranges.items():
        if numbers and pairing.names is HUGGING_FACE and name.startswith(("keys.", "values.")) and name not in covered:
            label = f"the cache's scale for {name}, which is not stored,"
            yield Scale(label, float(latent), max(float(amax) / numbers.largest, 1.0), label, label)


def judge_scales(scales: Sequence[Scale], bound: float) -> Check:
    """An exporter applies its floor to all scales or to none, so both are tried and the better fit counts."""
    floored = [each if each.wanted is None else each._replace(wanted=max(each.wanted, each.floor)) for each in scales]
    factors = min(_factors(floored), _factors(scales), key=lambda found: sum(factor > bound for factor, _ in found))
    unknown = sum(scale.wanted is None for scale in scales)
    factor, worst = max(factors) if unknown < len(scales) else (math.inf, "no scale was compared")
    details = (worst, f"{unknown} scales have no range in the source" if unknown else "")
    return at_most(SCALES, "off by a factor of", factor, bound, "; ".join(filter(None, details)))


def _factors(scales: Sequence[Scale]) -> list[tuple[float, str]]:
    """A layer's experts are one group, of hundreds. So those that are alike are judged once."""
    groups: dict[str, dict[object, Scale]] = defaultdict(dict)
    for scale in scales:
        groups[scale.group].setdefault(scale._replace(tensor=""), scale)
    return [_factor(scale, list(group.values())) for group in groups.values() for scale in group.values()]


def _factor(scale: Scale, group: list[Scale]) -> tuple[float, str]:
    said = f"{scale.tensor} is {scale.stored:.3g}"
    if not 0 < scale.stored < math.inf:
        return math.inf, said
    if scale.wanted is None:
        return 1.0, ""
    least = max(other.wanted or 0 for other in group if other.layer == scale.layer)
    most = least
    if len({other.layer for other in group}) > 1 and all(other.stored == scale.stored for other in group):
        most = max(other.wanted or 0 for other in group) * scale.room
    if not 0 < least < math.inf:
        # No scale can clip an input that is always zero.
        return (1.0, "") if least == 0 else (math.inf, f"{said}, and the source's range is not finite")
    return max(least / scale.stored, scale.stored / most, 1.0), f"{said} for {least:.3g}"


def _cache_scale(pairing: Pairing, cached: list[str], ranges: Mapping[str, Tensor]) -> float | None:
    numbers = pairing.quantization.kv_scheme.numbers
    if not numbers or not all(name in ranges for name in cached):
        return None
    return max(float(ranges[name]) for name in cached) / numbers.largest


def _layer_scales(pairing: Pairing, module: str, matrix: Matrix, ranges: Mapping[str, Tensor]) -> Iterator[Scale]:
    assert matrix.input_scale is not None
    numbers = matrix.scheme.inputs
    assert numbers
    layer, names, widened = pairing.source_module(module), pairing.names, matrix.scheme.widened
    group, wanted = pairing.sites.get(layer, InputSite(layer)).group, None
    pool = None
    if expert := EXPERT.fullmatch(layer):
        pool = f"experts.{pairing.layer_of(module)}.{'out' if expert[3] in OUTPUT_MATRICES else 'in'}"
        group = layer.removesuffix(expert[3]) + pool
        if pool in ranges and (matrix.smoothing is None or bool((matrix.smoothing == 1).all())):
            wanted = float(ranges[pool]) / numbers.largest
    elif layer in ranges:
        amax = pairing.input_part(module, ranges[layer]) * smoothing_of(pairing, module, matrix).cpu().nan_to_num()
        wanted = float(amax.abs().max()) / numbers.largest
    room = _RESMOOTHED_ROOM if widened and names is HUGGING_FACE else 1.0
    label = pairing.label(f"{module}.{names.input_scale}")
    yield Scale(label, float(matrix.input_scale), wanted, pool or layer, pool or group, room)
    if widened and matrix.scale_2 is not None:
        # The kernels widen the weight to FP8 with it. The weights check vouches for the values.
        wanted = float(matrix.values().abs().max()) / numbers.largest
        label = pairing.label(f"{module}.{names.scale_2}")
        yield Scale(label, float(matrix.scale_2), wanted, f"{layer}.weight", f"{group}.weight")
