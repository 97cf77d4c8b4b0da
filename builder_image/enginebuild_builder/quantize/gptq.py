"""Rounds a stack of matrices so that their outputs change least: GPTQ by groups, each under the best of some scales.

Groups go in the order of their inputs' energy. Each is first moved to make up for the errors of those before it, and
only then gets its scale, so a scale that happens to suit its weights is not spoilt later.

Matrices are [stack, outputs, inputs], and their inputs [stack, tokens, inputs]. All is in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_builder.modeling.copies import joined
from enginebuild_builder.quantize.grids import Grid

# A wider matrix is rounded in parts that do not make up for each other, so no Hessian outgrows a weight.
_MOST_COLUMNS = 4096
# Groups are rounded together as far as it takes to do a part in so many steps, since a GPU waits between them.
_MOST_STEPS = 32
# For the same reason, the parts of a matrix of up to so many weights are rounded as one stack.
_MOST_STACKED = 1 << 26
# Served text is unlike the calibration rows. So only this much of the correlations between channels is believed, and
# every channel counts as if it had this much of the typical one's energy more.
_BELIEVED, _ADDED = 2 / 3, 1 / 2


class Rounded(NamedTuple):
    codes: Tensor
    # [stack, outputs, groups]
    scales: Tensor

    def values(self) -> Tensor:
        groups: Tensor = self.codes.unflatten(2, (self.scales.shape[2], -1))
        return (groups * self.scales[..., None]).flatten(2)


def round_plainly(weights: Tensor, grid: Grid) -> Rounded:
    groups = weights.unflatten(2, (-1, grid.group_size))
    scales = grid.plain_scales(groups.abs().amax(3))
    return Rounded(grid.nearest(groups / scales[..., None]).flatten(2), scales)


def round_by_search(weights: Tensor, inputs: Tensor, grid: Grid) -> Rounded:
    """With the scales searched, and no group making up for another."""
    columns = inputs.mT.unflatten(1, (-1, grid.group_size))
    hessians = _regularized(columns @ columns.mT, inputs.shape[1], padded_energy(inputs).view(columns.shape[:3]))
    codes, scales = _search(weights.mT.unflatten(1, (-1, grid.group_size)).contiguous(), hessians, grid)
    return Rounded(codes.flatten(1, 2).mT, scales[:, :, 0].mT)


def round_by_gptq(weights: Tensor, inputs: Tensor, factors: Tensor | float, grid: Grid) -> Rounded:
    """The matrices read `inputs` times `factors`. `inputs` may have a narrower type."""
    size, width = grid.group_size, weights.shape[2]
    parts = -(-width // _MOST_COLUMNS)
    columns = -(-width // size // parts) * size
    factors = torch.as_tensor(factors, device=weights.device).expand(width)
    codes, scales = torch.empty_like(weights), weights.new_empty(*weights.shape[:2], width // size)
    together = parts if len(weights) == 1 and parts * columns == width and weights.numel() <= _MOST_STACKED else 1
    for start in range(0, width, together * columns):
        stop = start + together * columns
        own = [slice(first, first + columns) for first in range(start, stop, columns)]
        hessians = joined(_hessians(inputs[..., part] * factors[part]) for part in own)
        found = _round_part(joined(weights[..., part] for part in own), hessians, grid)
        codes[..., start:stop], scales[..., start // size : stop // size] = (
            joined(each.chunk(together), 2) for each in found
        )
        del found
    return Rounded(codes, scales)


def padded_energy(inputs: Tensor) -> Tensor:
    """Each channel's sum of squares, with what is added to it. Never zero."""
    energy: Tensor = torch.linalg.vector_norm(inputs, dim=-2, dtype=torch.float32).square_()
    # Where most channels are silent, so is the median.
    typical = energy.quantile(0.5, dim=-1, keepdim=True).maximum(energy.mean(-1, keepdim=True) / 1024)
    return energy + _ADDED * typical.masked_fill(typical == 0, 1)


def _hessians(inputs: Tensor) -> Tensor:
    return _regularized(inputs.mT @ inputs, inputs.shape[1], padded_energy(inputs))


def _regularized(hessians: Tensor, tokens: int, energy: Tensor) -> Tensor:
    """Fewer tokens than channels show hardly any true correlation."""
    hessians *= _BELIEVED * tokens / (tokens + hessians.shape[-1])
    hessians.diagonal(dim1=-2, dim2=-1).copy_(energy)
    return hessians


def _round_part(weights: Tensor, hessians: Tensor, grid: Grid) -> Rounded:
    size, stack = grid.group_size, torch.arange(len(weights), device=weights.device)[:, None]
    ranking = hessians.diagonal(dim1=1, dim2=2).unflatten(1, (-1, size)).sum(2).argsort(descending=True, stable=True)
    order = (ranking[..., None] * size + torch.arange(size, device=weights.device)).flatten(1)
    # The upper triangle R with H = R R^T. Row j of R^T E has only the errors E of columns up to j, and the output's
    # squared error is the sum of the squares of these rows.
    backwards = order.flip(1)
    lower = (
        torch.linalg.cholesky_ex(hessians[stack[..., None], backwards[..., None], backwards[:, None]]).L.flip(1, 2).mT
    )
    del hessians
    # A column's weights become its errors once it is rounded.
    errors, step = weights.mT[stack, order], -(-ranking.shape[1] // _MOST_STEPS) * size
    codes, scales = torch.empty_like(errors), errors.new_empty(*ranking.shape, weights.shape[1])
    for start in range(0, order.shape[1], step):
        now = slice(start, start + step)
        own, earlier = lower[:, now, now], lower[:, now, :start] @ errors[:, :start]
        wanted = errors[:, now] + torch.linalg.solve_triangular(own, earlier, upper=False)
        columns = own.mT.unflatten(1, (-1, size))
        found, scale = _search(wanted.unflatten(1, (-1, size)), columns @ columns.mT, grid)
        codes[:, now], scales[:, start // size : (start + step) // size] = found.flatten(1, 2), scale[:, :, 0]
        errors[:, now] -= (found * scale).flatten(1, 2)
    return Rounded(codes[stack, order.argsort()].mT, scales[stack, ranking.argsort()].mT)


def _search(groups: Tensor, hessians: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Codes and scales for weights as [stack, groups, inputs, outputs]."""
    tried = grid.scales_to_try(groups.abs().amax(2, keepdim=True))

    def losses(scales: Tensor) -> Tensor:
        errors = grid.nearest(groups / scales).mul_(scales).sub_(groups)
        return (hessians @ errors).mul_(errors).sum(-2, keepdim=True)

    # A GPU is quickest with all scales at once, and a CPU with what fits its cache.
    found = losses(tried) if groups.is_cuda else torch.stack(list(map(losses, tried)))
    scales = tried.gather(0, found.min(0, keepdim=True).indices)[0]
    return grid.nearest(groups / scales), scales
