"""A stand-in for how the library's attention finds its rotary angles. Stated apart from the product's own."""

import numpy as np


def default_table(rows, head_size):
    """The model's own embed_positions, whatever its base and scaling."""
    angles = np.outer(np.arange(rows), 10000.0 ** (-np.arange(0, head_size, 2) / head_size))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)[None].astype("float32")


class WithoutPlugin:
    """Slices embed_positions, which a rank file may have replaced."""

    def __init__(self, table):
        (self._table,) = table

    def table(self, positions):
        if positions.stop > len(self._table):
            raise RuntimeError("[TRT] [E] ISliceLayer has out of bounds access on axis 1")
        return self._table[positions.start : positions.stop].unflatten(1, (2, -1)).flip(1)


class WithPlugin:
    """Past the end of its table, the kernel computes the angles itself, without YaRN's gain."""

    def __init__(self, rope):
        self._rope = rope

    def table(self, positions):
        table = self._rope.table(positions)
        return table if positions.stop <= self._rope.max_positions else table / table.norm(dim=1, keepdim=True)
