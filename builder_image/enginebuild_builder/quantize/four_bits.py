"""`algorithm: gptq`: smooths and rounds four-bit weights in the way that does best on held-out tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.formats import FP8, NVFP4, Format
from enginebuild_builder.modeling.codecs import codec_of, scale_for
from enginebuild_builder.modeling.device import quick_products
from enginebuild_builder.quantize.gptq import Rounded, padded_energy, round_by_gptq, round_by_search, round_plainly
from enginebuild_builder.quantize.grids import Grid, Nvfp4Grid, grid_of
from enginebuild_builder.quantize.linear import QuantizedLinear

# Smoothing gives each channel's weights this power of the ratio of its inputs' size to theirs. With a half, the two
# end up alike, which is best under noise that grows with a group's values.
_SMOOTHING_POWERS = (0, 0.25, 0.5)
# Of a matrix's outputs and of the held-out tokens, so many are enough to compare two ways.
_OUTPUTS_TRIED, _TOKENS_TRIED = 256, 1024
# GPTQ may raise a matrix's own error to this multiple of plain rounding's. Beyond, it leans too hard on the rows.
_MOST_ERROR = 1.2


class Tokens(NamedTuple):
    """What a stack of matrices reads, as [stack, tokens, inputs]."""

    fitted: Tensor
    held_out: Tensor


@dataclass(frozen=True)
class FourBits:
    scheme: Format
    group_size: int
    # Into how many files a matrix may be split by its columns.
    ways: int

    def smoothing(self, matrices: Sequence[Tensor], tokens: Tokens, amax: Tensor) -> Tensor:
        """What the inputs of these matrices are best multiplied by. For NVFP4 it is powers of two."""
        weights = torch.cat([each[:: -(-len(each) * len(matrices) // _OUTPUTS_TRIED)] for each in matrices]).float()
        fitted, held_out = (_some(each).float() for each in tokens)
        weight_energy = padded_energy(torch.stack([each.norm(dim=0, dtype=torch.float32) for each in matrices]))
        ratios = weight_energy / padded_energy(tokens.fitted[0])
        ratios, expected = ratios / ratios.quantile(0.5), held_out @ weights.T

        def loss(factors: Tensor) -> Tensor:
            smoothed, inputs = (weights / factors)[None], held_out * factors
            grid = grid_of(self.scheme, self.group_size, smoothed.abs().amax()[None])
            if (scale := self._input_scale(amax * factors)) is not None:
                inputs = codec_of(self.scheme.inputs).round(inputs, scale)
            return torch.dist(inputs @ round_by_search(smoothed, fitted * factors, grid).values().mT, expected)

        tried = torch.stack([ratios ** (power / 2) for power in _SMOOTHING_POWERS])
        if self.scheme.weights is NVFP4:
            tried = tried.log2().round().exp2()
        with quick_products():
            return tried[torch.stack(list(map(loss, tried))).argmin()]

    def quantize(
        self,
        stack: Sequence[Sequence[Tensor]],
        tokens: Tokens,
        amax: Tensor,
        smoothing: Tensor | None = None,
        weight_amax: Tensor | None = None,
    ) -> list[QuantizedLinear]:
        """Each entry of the stack is the matrices that read one input, and they share any scale that is one number.

        `amax` is that of the inputs. With `weight_amax`, the whole stack shares those scales.
        """
        sizes, factors = list(map(len, stack[0])), 1.0 if smoothing is None else smoothing.float()
        weights = torch.cat([matrix for each in stack for matrix in each]).float().div_(factors)
        weights = weights.unflatten(0, (len(stack), -1))
        largest = weights.abs().amax((1, 2)) if weight_amax is None else weight_amax.float().expand(len(stack))
        grid = grid_of(self.scheme, self.group_size, largest)
        with quick_products():
            rounded = round_by_gptq(weights, tokens.fitted, factors, grid)
            held_out = _some(tokens.held_out).float() * factors
            parts = zip(*(each.split(sizes, dim=1) for each in (weights, *rounded)), strict=True)
            chosen = [
                self._better(own, Rounded(codes, scales), held_out, factors, grid) for own, codes, scales in parts
            ]
        del weights, rounded
        second, input_scale = self._second_scales(grid, chosen), self._input_scale(amax * factors)
        stored = [grid.stored(*each) for each in chosen]
        # As ModelOpt shapes a scale that is one number.
        one = () if self.scheme.weights is NVFP4 else (1,)
        return [
            QuantizedLinear(
                packed[index].contiguous(),
                scales[index].contiguous(),
                None if second is None else second[index].reshape(one),
                None if input_scale is None else input_scale.reshape(one),
                None,
            )
            for index in range(len(stack))
            for packed, scales in stored
        ]

    def _better(
        self, weights: Tensor, rounded: Rounded, held_out: Tensor, factors: Tensor | float, grid: Grid
    ) -> Rounded:
        """For each matrix, `rounded` or else plain rounding."""
        plain = round_plainly(weights, grid)

        def errors(tried: Rounded) -> tuple[Tensor, Tensor]:
            """In each part, without and with any smoothing that the files hold. And in the output."""
            error = tried.values().sub_(weights)
            columns = error.norm(dim=1)
            kinds = torch.stack([columns, columns * factors if self.scheme.awq else columns], dim=1)
            own = torch.cat([part.norm(dim=2) for part in kinds.chunk(self.ways, dim=2)], dim=1)
            return own, (held_out @ error[:, :: -(-error.shape[1] // _OUTPUTS_TRIED)].mT).norm(dim=(1, 2))

        (own, output), (plain_own, plain_output) = errors(rounded), errors(plain)
        wins = ((output < plain_output) & (own <= _MOST_ERROR * plain_own).all(1))[:, None, None]
        return Rounded(rounded.codes.where(wins, plain.codes), rounded.scales.where(wins, plain.scales))

    def _input_scale(self, amax: Tensor) -> Tensor | None:
        return self.scheme.inputs and scale_for(amax.float(), self.scheme.inputs.largest)

    def _second_scales(self, grid: Grid, parts: Sequence[Rounded]) -> Tensor | None:
        if isinstance(grid, Nvfp4Grid):
            return grid.unit
        if not self.scheme.widened:
            return None
        return scale_for(torch.stack([each.values().abs().amax((1, 2)) for each in parts]), FP8.largest, 0)[0]


def _some(tokens: Tensor) -> Tensor:
    return tokens[:, :: -(-tokens.shape[1] // _TOKENS_TRIED)]
