"""Imports of large libraries, which take seconds of a GPU's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """What the block imports lasts as long as the process, so it is never searched for garbage: not even at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
