"""Threads that work behind their caller, but only so far behind."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class Workers:
    """`submit` returns once at most `backlog` pieces of work are unfinished. `then` gets each result, in order.

    What a piece raises is raised in the caller, by that call and by every later one.
    """

    def __init__(self, threads: int = 1, backlog: int = 1, then: Callable[[Any], object] = lambda _: None) -> None:
        self._pool, self._backlog, self._then = ThreadPoolExecutor(threads), backlog, then
        self._pending: deque[Future[Any]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._pool:
            if not error:
                self.wait()

    def submit(self, work: Callable[..., object], *args: object) -> None:
        self._pending.append(self._pool.submit(work, *args))
        self.wait(leave=self._backlog)

    def wait(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            self._then(self._pending[0].result())
            self._pending.popleft()
