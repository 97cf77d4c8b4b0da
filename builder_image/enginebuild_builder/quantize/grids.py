"""The values that a group of four-bit weights can take, the scales worth trying for it, and how both are stored.

Matrices are [stack, outputs, inputs], and scales [stack, outputs, groups].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from enginebuild_api.formats import FP8, INT4, NVFP4, NVFP4_BLOCK, Format
from enginebuild_builder.modeling.codecs import as_fp8, nearest_e2m1, scale_for, unpack_fp8

_E2M1_LARGEST = NVFP4.largest / FP8.largest
# From a group's largest weight at code 7.1, where it is clipped to 6, to that weight at code 3.6: one octave, in
# which FP8 has eight values.
_NVFP4_FACTORS = tuple(2 ** (step / 8) / _E2M1_LARGEST for step in range(-2, 7))
# From no clipping to a range of two thirds of the largest weight.
_INT4_FACTORS = tuple(1.5 ** (-step / 7) for step in range(8))


@dataclass(frozen=True)
class Grid(ABC):
    group_size: int

    @abstractmethod
    def plain_scales(self, amax: Tensor) -> Tensor:
        """Those that keep each group's largest weight. The first axis of `amax` is the stack's."""

    @abstractmethod
    def scales_to_try(self, amax: Tensor) -> Tensor:
        """With a new first axis. The plain ones are among them."""

    @abstractmethod
    def nearest(self, values: Tensor) -> Tensor:
        """The codes for weights that were divided by their scales. In place."""

    @abstractmethod
    def stored(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """The packed weights, and their scales."""


@dataclass(frozen=True)
class Int4Grid(Grid):
    def plain_scales(self, amax: Tensor) -> Tensor:
        return amax.masked_fill(amax == 0, torch.finfo(torch.float16).tiny) / INT4.largest

    def scales_to_try(self, amax: Tensor) -> Tensor:
        return _multiples(self.plain_scales(amax), _INT4_FACTORS)

    def nearest(self, values: Tensor) -> Tensor:
        return values.round_().clamp_(-INT4.largest - 1, INT4.largest)

    def stored(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        halves = codes.to(torch.int8).view(torch.uint8) & 15
        return halves[:, ::2] | halves[:, 1::2] << 4, scales


@dataclass(frozen=True)
class Nvfp4Grid(Grid):
    # For each matrix of the stack, what its FP8 scales are multiplied by.
    unit: Tensor

    def plain_scales(self, amax: Tensor) -> Tensor:
        return self._held(amax / _E2M1_LARGEST, amax.dim())

    def scales_to_try(self, amax: Tensor) -> Tensor:
        return self._held(_multiples(amax, _NVFP4_FACTORS), amax.dim())

    def nearest(self, values: Tensor) -> Tensor:
        return nearest_e2m1(values)

    def stored(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        # Twice E2M1's numbers are 0, 1, 2, 3, 4, 6, 8 and 12.
        twice = codes.abs().mul_(2).to(torch.uint8)
        halves = twice.minimum((twice >> 1) + 2).clamp_(max=7) | (codes < 0).to(torch.uint8) << 3
        return halves[..., ::2] | halves[..., 1::2] << 4, as_fp8(scales, self.unit.view(-1, 1, 1))

    def _held(self, scales: Tensor, axes: int) -> Tensor:
        unit = self.unit.view(-1, *[1] * (axes - 1))
        return unpack_fp8(as_fp8(scales, unit)).clamp_(min=2**-9).mul_(unit)


def grid_of(scheme: Format, group_size: int, amax: Tensor) -> Grid:
    """`amax` is each matrix's largest magnitude."""
    if scheme.weights is INT4:
        return Int4Grid(group_size)
    if scheme.weights is NVFP4:
        # Twice the plain unit, so that the largest block too has larger scales to try.
        return Nvfp4Grid(NVFP4_BLOCK, scale_for(amax[:, None], NVFP4.largest / 2, 1)[:, 0])
    raise TypeError(f"{scheme.name} has no grid")


def _multiples(values: Tensor, factors: tuple[float, ...]) -> Tensor:
    """With a new first axis."""
    return _on_device(factors, values.device).view(-1, *[1] * values.dim()) * values


@cache
def _on_device(factors: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(factors, dtype=torch.float32, device=device)
