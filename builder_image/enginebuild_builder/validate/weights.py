"""Compares each of an artifact's tensors with the source's."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.results import Check
from enginebuild_builder.as_llama import internlm2_shape, llama_tensors
from enginebuild_builder.runtime.hf_files import map_tensors
from enginebuild_builder.runtime.quantized import AWQ, Matrix, read_matrix
from enginebuild_builder.validate.pairing import Feed, Pairing, cached_ranges
from enginebuild_builder.validate.verdicts import WEIGHTS, at_most

# How much rounding costs depends on a tensor's outliers, so each one is held to what plain rounding costs it.
# The sum allows for the 16-bit arithmetic in which weights are smoothed.
_ROUNDING_FACTOR, _ROUNDING_SUM = 1.25, 0.01
# Below this, a 16-bit norm weight is too coarse to tell what it was multiplied by, and its channel carries nothing.
_DEAD_GAIN = 1e-4


class WeightError(NamedTuple):
    # None for a tensor that the source does not have.
    error: float | None
    default_bound: float
    tensor: str


def map_source(folder: Path) -> dict[str, Tensor]:
    """InternLM2's tensors come under Llama's names."""
    tensors = map_tensors(folder)
    return llama_tensors(tensors, shape) if (shape := internlm2_shape(folder)) else tensors


def weight_errors(pairing: Pairing, device: torch.device) -> Iterator[WeightError]:
    """For this rank's share. Scales, and norms that hold one, count within the weight that they scale."""
    folded = {f"{feed.norm}.{kind}" for feed in _folded_feeds(pairing) for kind in ("weight", "bias")}
    for name in pairing.mine():
        module, _, kind = name.rpartition(".")
        if kind in pairing.names or cached_ranges(pairing, name) or (name in folded and kind == "weight"):
            continue
        found, source, label = pairing.tensors[name], pairing.expected(name), pairing.label(name)
        if source is None:
            yield WeightError(None, 0.0, label)
        elif kind == "weight" and (matrix := matrix_of(pairing, module, device)):
            yield WeightError(*_rounding_error(matrix, source, smoothing_of(pairing, module, matrix)), label)
        elif name in folded:
            factor = _norm_factor(pairing, Feed(module, module))
            yield WeightError(_relative_error(found.float(), source * factor.nan_to_num(1.0)), _ROUNDING_SUM, label)
        else:
            yield WeightError(_plain_error(found, source), 0.0, label)


def judge_weights(errors: Iterable[WeightError], bound: float | None, note: str = "") -> Check:
    """The figure is the largest error that fails, or else the largest."""
    errors = list(errors)
    bounded = [
        (error, default if bound is None else bound, tensor) for error, default, tensor in errors if error is not None
    ]
    error, most, tensor = max(
        bounded, key=lambda each: (each[0] > each[1], each[0]), default=(math.inf, 0.0, "no tensor is the source's")
    )
    unknown = len(errors) - len(bounded)
    details = (tensor if error else "", note, f"{unknown} tensors have no name in the source" if unknown else "")
    return at_most(WEIGHTS, "relative error", error, most, "; ".join(filter(None, details)))


def matrix_of(pairing: Pairing, module: str, device: torch.device) -> Matrix | None:
    return read_matrix(pairing.tensors, module, pairing.quantization.quant_algo, pairing.names, device)


def smoothing_of(pairing: Pairing, module: str, matrix: Matrix) -> Tensor:
    """What the artifact multiplies the source's input to a layer by. NaN marks a channel that carries nothing."""
    if matrix.smoothing is not None:
        return matrix.smoothing.nan_to_num(0.0, 0.0, 0.0)
    if (feed := pairing.feeds.get(module)) and _is_folded(pairing, module, feed):
        return _norm_factor(pairing, feed).to(matrix.weight.device)
    return torch.ones((), device=matrix.weight.device)


def _is_folded(pairing: Pairing, module: str, feed: Feed) -> bool:
    """Whether AWQ's input scale is in the norm before a layer."""
    weight, quantization = pairing.tensors.get(f"{module}.weight"), pairing.quantization
    return (
        quantization.quant_algo in AWQ
        and quantization.pre_quant_scale
        and f"{feed.norm}.weight" in pairing.tensors
        and weight is not None
        and weight.element_size() == 1
        and f"{module}.{pairing.names.smoothing}" not in pairing.tensors
    )


def _folded_feeds(pairing: Pairing) -> list[Feed]:
    """A norm that also feeds a layer without that scale must be the source's."""
    plain = {feed.norm for module, feed in pairing.feeds.items() if not _is_folded(pairing, module, feed)}
    return [feed for feed in pairing.feeds.values() if feed.norm not in plain]


def _norm_factor(pairing: Pairing, feed: Feed) -> Tensor:
    name = f"{feed.norm}.weight"
    found, source = pairing.tensors[name], pairing.expected(name)
    if source is None or source.shape != found.shape:
        return torch.zeros(())
    gain, source_gain = found.float() + feed.norm_offset, source.to(found.dtype).float() + feed.norm_offset
    dead = (gain.abs() < _DEAD_GAIN) & (source_gain.abs() < _DEAD_GAIN)
    return (gain / source_gain).nan_to_num(0.0, 0.0, 0.0).masked_fill(dead, torch.nan)


def _rounding_error(matrix: Matrix, source: Tensor, smoothing: Tensor) -> tuple[float, float]:
    """Against the source divided by the input's smoothing, which is what was rounded. Also gives the default bound."""
    found = matrix.values()
    if found.shape != source.shape:
        return math.inf, 0.0
    expected = torch.where(smoothing.isnan(), found, source.to(found.device).float().div(smoothing))
    error = _relative_error(found, expected)
    del found
    plain = _relative_error(matrix.nearest(expected), expected)
    return error, float(f"{_ROUNDING_FACTOR * plain + _ROUNDING_SUM:.3g}") if math.isfinite(plain) else 0.0


def _plain_error(found: Tensor, source: Tensor) -> float:
    """Against the source cast to the same type, without vocabulary padding."""
    found, source = found[: len(source)] if found.dim() == source.dim() == 2 else found, source.to(found.dtype)
    if found.shape != source.shape:
        return math.inf
    if torch.equal(found, source):
        return 0.0 if not found.numel() or all(map(math.isfinite, found.aminmax())) else math.inf
    return _relative_error(found.float(), source.float())


def _relative_error(found: Tensor, expected: Tensor) -> float:
    """In the Frobenius norm. NaN counts as infinite."""
    error = float((found - expected).norm()) / (float(expected.norm()) or 1.0)
    return math.inf if math.isnan(error) else error
