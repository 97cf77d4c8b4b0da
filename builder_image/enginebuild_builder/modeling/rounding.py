"""The number formats, emulated in float32: each function gives the nearest value that a format holds under a scale."""

import torch
from torch import Tensor

from enginebuild_api.planning.quantized import NVFP4_BLOCK

FP8_MAX = 448.0
FP4_MAX = 6.0
INT8_MAX = 127.0
INT4_MAX = 7.0


def within_range(values: Tensor, dtype: torch.dtype) -> Tensor:
    """What a server would hold in float16 is lost beyond its range. NaN marks that, since rounding clips infinity."""
    return values.masked_fill(values.abs() > torch.finfo(dtype).max, torch.nan) if dtype is torch.float16 else values


def as_fp8(values: Tensor, scale: Tensor) -> Tensor:
    """Kernels saturate, where PyTorch's cast would give NaN."""
    return (values / scale).clamp_(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)


def round_fp8(values: Tensor, scale: Tensor) -> Tensor:
    return as_fp8(values, scale).float().mul_(scale)


def round_integer(values: Tensor, scale: Tensor, largest: float = INT8_MAX) -> Tensor:
    return (values / scale).round_().clamp_(-largest - 1, largest).mul_(scale)


def round_nvfp4(values: Tensor, scale: Tensor) -> Tensor:
    """Each block of the last axis gets an FP8 scale of its own, in units of `scale`."""
    blocks = values.unflatten(-1, (-1, NVFP4_BLOCK))
    scales = _nonzero(round_fp8(blocks.abs().amax(-1, keepdim=True) / FP4_MAX, scale))
    scaled = (blocks / scales).clamp_(-FP4_MAX, FP4_MAX)
    # E2M1 counts in halves up to 2, in ones up to 4, and then has only 6.
    size = scaled.abs()
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    rounded: Tensor = scaled.div_(step).round_().mul_(step).mul_(scales)
    return rounded.flatten(-2)


def scale_for(values: Tensor, largest: float, axis: int | None = None) -> Tensor:
    """The scale that takes the largest magnitude, overall or along an axis, to `largest`."""
    most = values.abs().amax() if axis is None else values.abs().amax(axis, keepdim=True)
    return _nonzero(most / largest)


def _nonzero(scales: Tensor) -> Tensor:
    return scales.masked_fill(scales == 0, 1.0)
