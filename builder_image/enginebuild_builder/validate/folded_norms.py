"""Finds the smoothing that a norm holds for the layers after it, and checks as much of the norm as that leaves."""

import math

import torch
from torch import Tensor

from enginebuild_api.formats import NVFP4
from enginebuild_builder.modeling.codecs import relative_error
from enginebuild_builder.modeling.quantized import Matrix
from enginebuild_builder.validate.pairing import InputSite, Pairing

# Below this, a 16-bit norm weight is too coarse to tell what it was multiplied by, and its channel carries nothing.
_DEAD_GAIN = 1e-4
# For the 16-bit arithmetic in which AWQ smooths a bias.
_BIAS_ERROR = 0.01
# A column that is off by a power of two is beyond these multiples of what it should be, by so many standard errors.
_TOO_SMALL, _TOO_LARGE, _STANDARD_ERRORS = 0.65, 1.5, 6
# Plain rounding that keeps less of a column than this has rounded much of it to zero.
_KEPT = 0.9


def is_quantized(pairing: Pairing, module: str) -> bool:
    weight = pairing.tensors.get(f"{module}.weight")
    return bool(pairing.scheme_of(module).weights) and weight is not None and weight.element_size() == 1


def folded_norms(pairing: Pairing) -> dict[str | None, InputSite]:
    """A norm that also feeds a layer without that scale must be the source's."""
    plain = {site.norm for module, site in pairing.sites.items() if not _may_be_folded(pairing, module, site)}
    return {site.norm: site for site in pairing.sites.values() if site.norm not in plain}


def smoothing_of(pairing: Pairing, module: str, matrix: Matrix) -> Tensor:
    """What the artifact multiplies the source's input to a layer by. NaN marks a channel that carries nothing."""
    if (site := pairing.sites.get(module)) and _may_be_folded(pairing, module, site):
        return _norm_factor(pairing, site).to(matrix.weight.device)
    if matrix.smoothing is not None:
        return matrix.smoothing.nan_to_num(0.0, 0.0, 0.0)
    return torch.ones((), device=matrix.weight.device)


def folded_error(pairing: Pairing, site: InputSite, name: str, source: Tensor) -> tuple[float, float] | None:
    """Of a tensor of such a norm, with its bound. AWQ's weight may be anything, and NVFP4's has powers of two."""
    found, factor = pairing.tensors[name], _norm_factor(pairing, site).nan_to_num(1.0)
    is_weight = name.endswith(".weight")
    if all(pairing.scheme_of(module).awq for module, other in pairing.sites.items() if other.norm == site.norm):
        if is_weight:
            return None
        return relative_error(found.float(), source * factor) if found.shape == source.shape else math.inf, _BIAS_ERROR
    if found.shape != source.shape:
        return math.inf, 0.0
    powers = factor.log2().round().exp2()
    expected = powers if is_weight else source.to(found.dtype).float() * powers
    actual = factor if is_weight else found.float()
    error = float((actual / expected - 1).abs().masked_fill(actual == expected, 0).nan_to_num(math.inf).max())
    # Multiplying by them is exact, but for float16's smallest numbers and for a weight that 1 is added to.
    is_half = found.dtype == torch.float16
    bound = 2 * torch.finfo(torch.float16 if is_half else torch.bfloat16).eps if is_half or site.norm_offset else 0.0
    return error if factor.all() else math.inf, bound


def misfit_column(found: Tensor, nearest: Tensor, expected: Tensor) -> tuple[int, float] | None:
    """A column whose channel of the norm has the wrong power of two, and its relative error."""
    energy = expected.square().sum(0)
    ours, plain = ((each * expected).sum(0) / energy for each in (found, nearest))
    noise = _STANDARD_ERRORS * ((found - ours * expected).square().mean(0) / energy).sqrt()
    wrong = (ours - noise > _TOO_LARGE * plain.clamp(min=1)) | ((ours + noise < _TOO_SMALL) & (plain > _KEPT))
    return next(((column, abs(float(ours[column]) - 1)) for column in wrong.nonzero()[:1, 0].tolist()), None)


def _may_be_folded(pairing: Pairing, module: str, site: InputSite) -> bool:
    """Whether the input's smoothing, if the layer has any, is in the norm before it."""
    settings, own = pairing.quantization.of(module), pairing.tensors.get(f"{module}.{pairing.names.smoothing}")
    is_awq = settings.scheme.awq and settings.pre_quant_scale
    return (
        (is_awq or (settings.scheme.weights is NVFP4 and pairing.nvfp4_smoothed))
        and f"{site.norm}.weight" in pairing.tensors
        and is_quantized(pairing, module)
        and (own is None or bool((own == 1).all()))
    )


def _norm_factor(pairing: Pairing, site: InputSite) -> Tensor:
    name = f"{site.norm}.weight"
    found, source = pairing.tensors[name], pairing.expected(name)
    if source is None or source.shape != found.shape:
        return torch.zeros(())
    gain, source_gain = found.float() + site.norm_offset, source.to(found.dtype).float() + site.norm_offset
    dead = (gain.abs() < _DEAD_GAIN) & (source_gain.abs() < _DEAD_GAIN)
    factor = (gain / source_gain).nan_to_num(0.0, 0.0, 0.0).masked_fill(gain == source_gain, 1)
    # With a bias, even a channel without gain carries something.
    return factor if f"{site.norm}.bias" in pairing.tensors else factor.masked_fill(dead, torch.nan)
