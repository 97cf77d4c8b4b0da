"""Shares `validation.tokens` among the rows."""

from bisect import bisect_left
from collections.abc import Iterable

from enginebuild_api.resources.spec.validation import LEAST_ROWS


def within_budget(rows: Iterable[list[int]], tokens: int) -> list[list[int]]:
    """The first rows, with `tokens` in all if they have so many. Only the longest are cut, to one length.

    A row counts for at most its share among LEAST_ROWS, so that a few long ones cannot keep the others out.
    """
    chosen, counted = [], 0
    for row in (row for row in rows if len(row) > 1):
        chosen.append(row)
        if (counted := counted + min(len(row), tokens // LEAST_ROWS)) >= tokens:
            break

    def total(length: int) -> int:
        return sum(min(len(row), length) for row in chosen)

    length = bisect_left(range(tokens), tokens, key=total)
    cut = [row[:length] for row in chosen]
    longest = [row for row in cut if len(row) == length]
    for row in longest[: max(total(length) - tokens, 0)]:
        row.pop()
    return [row for row in cut if len(row) > 1]
