"""Cuts a sequence into runs of a bounded size."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def in_groups(items: Iterable[T], size: Callable[[T], int], most: int) -> list[list[T]]:
    """Runs of items whose sizes add up to at most `most`. A larger item is alone."""
    groups: list[list[T]] = []
    room = 0
    for item in items:
        if (own := size(item)) > room or not groups:
            groups.append([])
            room = most
        groups[-1].append(item)
        room -= own
    return groups
