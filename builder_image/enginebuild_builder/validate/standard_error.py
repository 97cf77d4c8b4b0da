"""A mean over rows of unequal length, with its standard error."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    # None from a single row.
    error: float | None


def mean_over_rows(sums: Sequence[float], counts: Sequence[float]) -> Estimate:
    """The ratio estimator. Rows are the units that were drawn: the tokens of one are not independent."""
    total, rows = sum(counts), len(counts)
    mean = sum(sums) / total if total else math.nan
    if rows < 2 or not math.isfinite(mean):
        return Estimate(mean, None)
    spread = math.hypot(*(own - mean * count for own, count in zip(sums, counts, strict=True)))
    return Estimate(mean, spread * math.sqrt(rows / (rows - 1)) / total)
