"""Thread pools: a parallel map, and a pipeline with a bounded backlog."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")

_MAP_THREADS = 4


def parallel_map(work: Callable[..., T], *arguments: Iterable[object], least_threads: int = 1) -> list[T]:
    with ThreadPoolExecutor(max(least_threads, _MAP_THREADS)) as pool:
        return list(pool.map(work, *arguments))


class Workers:
    """`submit` returns once at most `backlog` tasks are unfinished. `then` gets each result, in order.

    A task's exception is raised in the caller, by that call and by every later one.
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
