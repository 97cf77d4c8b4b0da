"""Each type of quantized value, emulated in float32: how it is rounded under a scale, and how it is stored."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.formats import FP8, INT4, INT8, NVFP4, NVFP4_BLOCK, Numbers

_BYTES = (torch.uint8, torch.int8)
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_EXPONENT_BITS = 0x7F800000


class Codec(NamedTuple):
    # From values and a scale to the nearest values that the type holds under it.
    round: Callable[[Tensor, Tensor], Tensor]
    # From a stored weight to its values before scaling.
    unpack: Callable[[Tensor], Tensor]
    stored_types: tuple[torch.dtype, ...]
    # How many rows, and how many columns, share a byte.
    packing: tuple[int, int] = (1, 1)


def codec_of(numbers: Numbers | None) -> Codec:
    if numbers not in _CODECS:
        raise TypeError(f"{numbers and numbers.name} has no codec")
    return _CODECS[numbers]


def within_range(values: Tensor, dtype: torch.dtype) -> Tensor:
    """What a server would hold in float16 is lost beyond its range. NaN marks that, since rounding clips infinity."""
    return values.masked_fill(values.abs() > torch.finfo(dtype).max, torch.nan) if dtype is torch.float16 else values


def as_fp8(values: Tensor, scale: Tensor) -> Tensor:
    """Kernels saturate, where PyTorch's cast would give NaN."""
    return (values / scale).clamp_(-FP8.largest, FP8.largest).to(torch.float8_e4m3fn)


def round_fp8(values: Tensor, scale: Tensor) -> Tensor:
    return unpack_fp8(as_fp8(values, scale)).mul_(scale)


def round_integer(values: Tensor, scale: Tensor, largest: float = INT8.largest) -> Tensor:
    return (values / scale).round_().clamp_(-largest - 1, largest).mul_(scale)


def round_nvfp4(values: Tensor, scale: Tensor) -> Tensor:
    """Each block of the last axis gets an FP8 scale of its own, in units of `scale`."""
    blocks = values.unflatten(-1, (-1, NVFP4_BLOCK))
    scales = _nonzero(round_fp8(blocks.abs().amax(-1, keepdim=True) / _E2M1[-1], scale))
    return nearest_e2m1(blocks / scales).mul_(scales).flatten(-2)


def nearest_e2m1(values: Tensor) -> Tensor:
    """In place, in float32. E2M1 counts in halves up to 2, in ones up to 4, and then has only 6."""
    values.clamp_(-_E2M1[-1], _E2M1[-1])
    power = (values.view(torch.int32) & _EXPONENT_BITS).view(torch.float32).clamp_(min=1)
    # Beside this multiple of it, float32 itself counts in halves of the power.
    large = 1.5 * 2**22
    return values.add_(power, alpha=large).sub_(power, alpha=large)


def scale_for(values: Tensor, largest: float, axis: int | None = None) -> Tensor:
    """The scale that takes the largest magnitude, overall or along an axis, to `largest`."""
    most = values.abs().amax() if axis is None else values.abs().amax(axis, keepdim=True)
    return _nonzero(most / largest)


def relative_error(found: Tensor, expected: Tensor) -> float:
    """In the Frobenius norm. Infinite for another shape, or for a value that is not finite."""
    if found.shape != expected.shape:
        return math.inf
    error = float((found - expected).norm()) / (float(expected.norm()) or 1.0)
    return math.inf if math.isnan(error) else error


def unpack_fp8(stored: Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Tensor:
    """On a CPU, a look-up is several times quicker than PyTorch's cast."""
    if stored.device.type != "cpu":
        return stored.view(dtype).float()
    return _looked_up(_fp8_table(dtype), stored)


def unpack_e8m0(stored: Tensor) -> Tensor:
    """A byte is a power of two."""
    return _looked_up(_e8m0_table(stored.device), stored)


def unpack_int4(packed: Tensor) -> Tensor:
    """A byte holds two signed numbers: an even row's in its low half, and the next row's in its high half."""
    signed = packed.view(torch.int8)
    return torch.stack([((signed & 15) ^ 8) - 8, signed >> 4], dim=1).flatten(0, 1).float()


def unpack_fp4(packed: Tensor) -> Tensor:
    """A byte holds two E2M1 numbers: an even column's in its low half, and the next column's in its high half."""
    return _looked_up(_fp4_table(packed.device), packed).flatten(1)


def unpack_offset(words: Tensor, bits: int) -> Tensor:
    """A word holds integers of a row, the first in its lowest bits, each with half its range added."""
    return _looked_up(_offset_table(bits, words.device), words.reshape(-1).view(torch.uint8)).view(len(words), -1)


def _nonzero(scales: Tensor) -> Tensor:
    return scales.masked_fill(scales == 0, 1.0)


def _looked_up(table: Tensor, stored: Tensor) -> Tensor:
    """`table` has a row for each value of a byte, or a single number."""
    # Two floats are moved quickest as one number.
    entries = table.view(torch.int64).squeeze(1) if table.shape[1:] == (2,) else table
    found = entries.index_select(0, stored.view(torch.uint8).reshape(-1).int())
    return found.view(torch.float32).view(stored.shape + table.shape[1:])


@cache
def _fp8_table(dtype: torch.dtype) -> Tensor:
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).float()


@cache
def _e8m0_table(device: torch.device) -> Tensor:
    return torch.tensor([*(2.0**power for power in range(-127, 128)), math.nan], dtype=torch.float32, device=device)


@cache
def _fp4_table(device: torch.device) -> Tensor:
    numbers = (*_E2M1, *(-number for number in _E2M1))
    return torch.tensor([(low, high) for high in numbers for low in numbers], dtype=torch.float32, device=device)


@cache
def _offset_table(bits: int, device: torch.device) -> Tensor:
    codes = torch.arange(256, device=device)[:, None] >> torch.arange(0, 8, bits, device=device)
    return (codes % (1 << bits) - (1 << bits - 1)).float().squeeze(1)


_CODECS: dict[Numbers | None, Codec] = {
    FP8: Codec(round_fp8, unpack_fp8, (torch.float8_e4m3fn, *_BYTES)),
    INT8: Codec(round_integer, Tensor.float, (torch.int8,)),
    INT4: Codec(partial(round_integer, largest=INT4.largest), unpack_int4, _BYTES, (2, 1)),
    NVFP4: Codec(round_nvfp4, unpack_fp4, _BYTES, (1, 2)),
}
