"""Compares each of an artifact's tensors with the source's."""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor

from enginebuild_api.formats import NVFP4
from enginebuild_api.planning.streaming import GROUP_VALUES
from enginebuild_api.protocol.checks import WEIGHTS, at_most
from enginebuild_api.resources.results import Check
from enginebuild_builder.checkpoint.mapped import fetch
from enginebuild_builder.modeling.codecs import relative_error
from enginebuild_builder.modeling.quantized import Matrix, read_matrix, spelling_of
from enginebuild_builder.system.groups import in_groups
from enginebuild_builder.validate.folded_norms import (
    folded_error,
    folded_norms,
    is_quantized,
    misfit_column,
    smoothing_of,
)
from enginebuild_builder.validate.merged_weights import misapplied, nearest_rounding
from enginebuild_builder.validate.pairing import SKETCH, Pairing, cached_ranges

# How much rounding costs depends on a tensor's outliers, so each one is compared with what plain rounding costs it.
# The sum allows for the 16-bit arithmetic in which weights are smoothed.
_ROUNDING_FACTOR, _ROUNDING_SUM = 1.25, 0.01


class WeightError(NamedTuple):
    error: float
    default_bound: float
    # Its name, and what is wrong with it if its values cannot be compared.
    tensor: str


class Unmerged(NamedTuple):
    """For a build that merges an adapter."""

    # With the source as it is without the adapter.
    pairing: Pairing
    # The build's type, which a merged weight is rounded to before it is quantized.
    dtype: torch.dtype


def weight_errors(
    pairing: Pairing, device: torch.device, ranges: Mapping[str, Tensor], unmerged: Unmerged | None = None
) -> Iterator[WeightError]:
    """For this rank's share. Scales, and norms that hold one, count within the weight that they scale.

    Where the source's `ranges` have a sketch of a layer's inputs, its output is judged too.
    """
    norms = folded_norms(pairing)
    for name in pairing.missing():
        yield WeightError(math.inf, 0.0, f"{name} is missing")
    mine = [name for name in pairing.mine() if not _is_scale(pairing, name)]
    rounded = {
        name: None for name in mine if name.endswith(".weight") and is_quantized(pairing, name[: -len(".weight")])
    }
    for names in in_groups(rounded, lambda name: pairing.tensors[name].numel(), GROUP_VALUES):
        yield from _rounding_errors(pairing, names, device, ranges, unmerged)
    for name in (name for name in mine if name not in rounded):
        module = name.rpartition(".")[0]
        found, label = pairing.tensors[name], pairing.label(name)
        if (source := pairing.expected(name)) is None:
            yield WeightError(math.inf, 0.0, f"{label} is not in the source")
        elif (dtype := pairing.dtype_of(name)) and found.dtype != dtype:
            yield WeightError(math.inf, 0.0, f"{label} is {found.dtype}, not {dtype}".replace("torch.", ""))
        elif module not in norms:
            precision = pairing.precision_of(name)
            error = _plain_error(found, source, precision, device)
            if error and _base_of(unmerged, name, source) is not None:
                error = _plain_error(found, source, precision, device, merged=True)
            yield WeightError(error, 0.0, label)
        elif (held := folded_error(pairing, norms[module], name, source)) is not None:
            yield WeightError(*held, label)


def judge_weights(errors: Iterable[WeightError], bound: float | None) -> Check:
    """The figure is the largest error that fails, or else the largest."""
    bounded = [(error, default if bound is None else bound, tensor) for error, default, tensor in errors]
    error, most, said = max(
        bounded, key=lambda each: (each[0] > each[1], each[0]), default=(math.inf, 0.0, "no tensor was compared")
    )
    return at_most(WEIGHTS, "relative error", error, most, said if error else "")


def matrix_of(pairing: Pairing, module: str, device: torch.device) -> Matrix | None:
    return read_matrix(pairing.tensors, module, pairing.scheme_of(module), pairing.names, device)


def _base_of(unmerged: Unmerged | None, name: str, source: Tensor) -> Tensor | None:
    """What `source` is without the adapter, if that differs."""
    if unmerged is None or (base := unmerged.pairing.expected(name)) is None:
        return None
    return None if torch.equal(base := base.to(source), source) else base


def _is_scale(pairing: Pairing, name: str) -> bool:
    """Of a quantized layer, or of a quantized KV cache."""
    module, _, kind = name.rpartition(".")
    if cached_ranges(pairing, name):
        return bool(pairing.quantization.kv_cache_quant_algo)
    return kind in spelling_of(module, pairing.scheme_of(module), pairing.names) and is_quantized(pairing, module)


def _rounding_errors(
    pairing: Pairing, names: list[str], device: torch.device, ranges: Mapping[str, Tensor], unmerged: Unmerged | None
) -> Iterator[WeightError]:
    """Their tensors are read together."""
    sources = {name: pairing.expected(name) for name in names}
    yield from (
        WeightError(math.inf, 0.0, f"{pairing.label(name)} is not in the source")
        for name in names
        if sources[name] is None
    )
    pairs = {name: (pairing.tensors[name], source) for name, source in sources.items() if source is not None}
    copies = iter(fetch([each for pair in pairs.values() for each in pair], device))
    for name, weight, source in zip(pairs, copies, copies, strict=True):
        module, tensors = (
            name.removesuffix(".weight"),
            ChainMap({name: weight}, cast(dict[str, Tensor], pairing.tensors)),
        )
        matrix = read_matrix(tensors, module, pairing.scheme_of(module), pairing.names, device)
        assert matrix
        rows = ranges.get(SKETCH + pairing.source_module(module)) if matrix.scheme.has_gptq else None
        # Other ranks' columns make up for those of a layer that is split by its inputs.
        rows = rows.to(device, torch.float32) if rows is not None and rows.shape[1:] == source.shape[1:] else None
        smoothing, label = smoothing_of(pairing, module, matrix), pairing.label(name)
        yield (error := _rounding_error(matrix, source, smoothing, rows, label))
        if unmerged and math.isfinite(error.error) and (base := _base_of(unmerged, name, source)) is not None:
            yield from _merging_errors(matrix, source.to(unmerged.dtype), base.to(unmerged.dtype), smoothing, label)


def _merging_errors(
    matrix: Matrix, source: Tensor, base: Tensor, smoothing: Tensor, label: str
) -> Iterator[WeightError]:
    found = matrix.values()
    expected, before = (torch.where(smoothing.isnan(), found, each.float() / smoothing) for each in (source, base))
    if (times := misapplied(found, matrix.nearest(expected), expected, expected - before)) is not None:
        yield WeightError(math.inf, 0.0, f"{label} holds the adapter's change {times:.2f} times")


def _rounding_error(matrix: Matrix, source: Tensor, smoothing: Tensor, rows: Tensor | None, label: str) -> WeightError:
    """Against the source divided by the input's smoothing, which is what was rounded. `rows` are inputs."""
    found = matrix.values()
    if found.shape != source.shape:
        return WeightError(math.inf, 0.0, label)
    expected = torch.where(smoothing.isnan(), found, source.to(found.device).float().div(smoothing))
    nearest, applied = matrix.nearest(expected), smoothing.nan_to_num(0.0)
    errors = [WeightError(*_beside_plain_rounding(found, nearest, expected), label)]
    if rows is not None:
        # GPTQ moves errors to where the inputs hide them, so a fault that is small beside those shows only here.
        outputs = (each @ (rows * applied).T for each in (found, nearest, expected))
        errors.append(WeightError(*_beside_plain_rounding(*outputs), f"the output of {label}"))
    if matrix.scheme.weights is NVFP4 and smoothing.dim() and (misfit := misfit_column(found, nearest, expected)):
        errors.append(WeightError(misfit[1], 0.0, f"column {misfit[0]} of {label}, beside its norm"))
    # A row's scale may suit the whole row where this is a rank's part of it. A group lies in one rank.
    if matrix.scheme.scaling == "group" and smoothing.dim():
        # One channel whose smoothing is too large shows only in what the layer computes.
        smoothed = (each.mul_(applied) for each in (found, nearest, expected))
        errors.append(WeightError(*_beside_plain_rounding(*smoothed), label))
    return next((each for each in errors if each.error > each.default_bound), errors[0])


def _beside_plain_rounding(found: Tensor, nearest: Tensor, expected: Tensor) -> tuple[float, float]:
    error, plain = relative_error(found, expected), relative_error(nearest, expected)
    return error, float(f"{_ROUNDING_FACTOR * plain + _ROUNDING_SUM:.3g}") if math.isfinite(plain) else 0.0


def _plain_error(
    found: Tensor, source: Tensor, precision: torch.dtype, device: torch.device, merged: bool = False
) -> float:
    """Against the source rounded to `precision`, without vocabulary padding. A large tensor goes in pieces."""
    if found.dim() == source.dim() == 2 and len(found) > len(source) and not found[len(source) :].float().any():
        found = found[: len(source)]
    if found.shape != source.shape:
        return math.inf
    found, source = torch.atleast_1d(found, source)
    rows, worst = max(GROUP_VALUES * len(found) // max(found.numel(), 1), 1), 0.0
    for pair in zip(found.split(rows), source.split(rows), strict=True):
        ours, theirs = fetch(pair, device)
        theirs = nearest_rounding(ours, theirs.float(), precision) if merged else theirs.to(precision).to(ours.dtype)
        if ours.element_size() == 1:
            ours, theirs = ours.view(torch.uint8), theirs.view(torch.uint8)
        if not torch.equal(ours, theirs):
            # Packed numbers have no distance between them.
            worst = max(worst, relative_error(ours.float(), theirs.float()) if ours.is_floating_point() else math.inf)
        elif ours.numel() and not all(map(math.isfinite, ours.aminmax())):
            return math.inf
    return worst
