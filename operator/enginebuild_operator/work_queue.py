"""A queue of keys: each is worked on by one worker at a time, however often it is added, and retried with back-off."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 60.0


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._busy_since: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._backoff: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: str) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._busy_since:
                self._ready.put_nowait(key)

    def longest_busy_seconds(self) -> float:
        now = time.monotonic()
        return now - min(self._busy_since.values(), default=now)

    async def work(self, handle: Callable[[str], Awaitable[float | None]]) -> None:
        """One worker. `handle` returns the seconds after which it wants the key again."""
        while True:
            key = await self._ready.get()
            self._waiting.remove(key)
            self._busy_since[key] = time.monotonic()
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                delay = await handle(key)
                self._backoff.pop(key, None)
            except Exception:
                delay = self._backoff.get(key, _FIRST_BACKOFF_SECONDS)
                self._backoff[key] = min(2 * delay, _LONGEST_BACKOFF_SECONDS)
                logger.exception("Reconciling %s failed; trying again in %g s", key, delay)
            del self._busy_since[key]
            if key in self._waiting:
                self._ready.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            # A run of keys that need no request would otherwise keep the watches and the probes waiting.
            await asyncio.sleep(0)
