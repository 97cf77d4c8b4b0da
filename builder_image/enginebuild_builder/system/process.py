"""How a builder's process imports large libraries, and how it ends."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def exit_on_sigterm() -> None:
    """Lets `finally` blocks stop the ranks and clear the staging folder. A container's PID 1 would ignore it."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@contextmanager
def lasting_imports() -> Iterator[None]:
    """What the block imports lasts as long as the process, so it is never searched for garbage: not even at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
