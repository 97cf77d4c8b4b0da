"""Takes one option of each group, for the least loss at each size: a knapsack, solved over steps of size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Sizes are rounded to this share of the way from the smallest mixture to the largest.
_STEPS = 1 << 14


class Option(NamedTuple):
    size: float
    loss: float


class Mixtures:
    """A mixture is the number of each group's option. Losses add up."""

    def __init__(self, groups: Sequence[Sequence[Option]]) -> None:
        self._groups = groups
        extra = [[each.size - min(options).size for each in options] for options in groups]
        step = sum(map(max, extra)) / _STEPS or 1
        self._steps = [[round(size / step) for size in sizes] for sizes in extra]
        # At each size, the least loss of the groups so far, and each one's option that gives it.
        losses, self._chosen = np.full(sum(map(max, self._steps)) + 1, np.inf), []
        losses[0] = 0
        for options, steps in zip(groups, self._steps, strict=True):
            tried = np.full((len(options), len(losses)), np.inf)
            for row, option, size in zip(tried, options, steps, strict=True):
                row[size:] = losses[: len(losses) - size] + option.loss
            losses = tried.min(0)
            self._chosen.append(tried.argmin(0).astype(np.uint8))
        # The sizes at which the loss is less than at any smaller one.
        self._sizes = np.flatnonzero(losses < np.minimum.accumulate(np.append(np.inf, losses[:-1])))
        self._losses = losses[self._sizes]

    def smallest(self, most_loss: float) -> list[int]:
        """If none loses so little, the one that loses least."""
        return self._at(self._sizes[min(int((self._losses > most_loss).sum()), len(self._sizes) - 1)])

    def frontier(self, points: int) -> list[list[int]]:
        """From the smallest to the one that loses least, closer together where they are small."""
        wanted = np.linspace(0, 1, points) ** 2 * self._sizes[-1]
        return [self._at(size) for size in self._sizes[np.unique(self._sizes.searchsorted(wanted))]]

    def loss(self, mixture: Sequence[int]) -> float:
        return sum(options[index].loss for options, index in zip(self._groups, mixture, strict=True))

    def _at(self, size: int) -> list[int]:
        mixture: list[int] = []
        for chosen, steps in zip(self._chosen[::-1], self._steps[::-1], strict=True):
            mixture.append(int(chosen[size]))
            size -= steps[mixture[-1]]
        return mixture[::-1]
