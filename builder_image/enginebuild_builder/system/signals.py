"""A clean exit on SIGTERM."""

import signal
import sys


def exit_on_sigterm() -> None:
    """Lets `finally` blocks stop the ranks and clear the staging folder. A container's PID 1 would ignore it."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
