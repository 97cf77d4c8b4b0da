"""What the weights check adds for a weight that an adapter was merged into."""

import torch
from torch import Tensor

# Two sums in float32 of the same terms differ by less than this share of a row's largest value.
_FLOAT32_NOISE = 2.0**-18
# A quantized weight holds the adapter's change this nearly once, beyond so many standard errors.
_SHARE_ERROR, _STANDARD_ERRORS = 0.1, 6


def nearest_rounding(found: Tensor, exact: Tensor, dtype: torch.dtype) -> Tensor:
    """`exact` in `dtype`. A value that float32 cannot tell from a tie may round either way, and follows `found`."""
    noise = _FLOAT32_NOISE * exact.abs().amax(-1, keepdim=True)
    least, most = ((exact + sign * noise).to(dtype).to(found.dtype) for sign in (-1, 1))
    return torch.where((least <= found) & (found <= most), found, exact.to(dtype).to(found.dtype))


def misapplied(found: Tensor, nearest: Tensor, expected: Tensor, change: Tensor) -> float | None:
    """How many times a quantized weight holds the adapter's `change`, if that is not once.

    Rounding may move a weight further than the adapter did, but not in the same direction. `nearest` is `expected`
    as plain rounding gives it.
    """
    # Scales and clipping do move a row along itself, so that direction is left out.
    along = (_dots(change, expected) / _dots(expected, expected)).nan_to_num(0.0, 0.0, 0.0)
    across = change - along[:, None] * expected
    if not (energy := float(_dots(across, across).sum())):
        return None
    by_row = _dots(found - expected, across) / energy
    # Values that lie well within one step lose the change to any rounding.
    ours, plain = float(by_row.sum()), float(_dots(nearest - expected, across).sum()) / energy
    allowed = _SHARE_ERROR + _STANDARD_ERRORS * float(by_row.norm())
    return None if min(plain, 0) - allowed <= ours <= max(plain, 0) + allowed else 1 + ours


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)
