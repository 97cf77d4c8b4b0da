"""Progress, for display only."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from enginebuild_api.protocol.report import encode_progress
from enginebuild_api.resources.results import Progress

Show = Callable[[Progress], None]

_INTERVAL_SECONDS = 0.5


def log_progress(progress: Progress) -> None:
    """The form that the operator reads from a pod's log.

    An unbuffered print writes the line's end apart, and mpirun may put another rank's output in between.
    """
    print(f"{encode_progress(progress)}\n", end="", flush=True)


class ByteCounter:
    """Adds up bytes from several threads, and shows the sum now and then."""

    def __init__(self, show: Show, stage: str, message: str, total: int) -> None:
        self._show = show
        self._progress = Progress(stage=stage, message=message, total=total, unit="bytes")
        self._lock = threading.Lock()
        self._done = 0
        self._shown_at = float("-inf")

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() - self._shown_at >= _INTERVAL_SECONDS or self._done == self._progress.total:
                self._shown_at = time.monotonic()
                self._show(self._progress.replace(done=self._done))


class Reporter(Protocol):
    """How a stage says what it is doing."""

    def __call__(
        self, message: str, done: int | None = ..., total: int | None = ..., unit: str | None = ..., /
    ) -> None: ...
