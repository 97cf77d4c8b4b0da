"""A queue of keys: each is worked on by one worker at a time, however often it is added, and retried with back-off.

Keys wait in lanes that take turns, so that a burst in one holds up no other. Routine rechecks have a slow lane.
"""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 60.0
# While any other lane waits, the slow lane has one turn in this many.
SLOW_LANE_TURN = 16

# From a key, and whether it was added for a change, to its lane. None is the slow lane.
LaneOf = Callable[[str, bool], str | None]

# An ordinary build, with its status, is far smaller and never waits.
_FREE_BYTES = 16 * 1024
# Over twice what the densest JSON costs.
_SECONDS_PER_BYTE = 2 / 2**20


class WorkQueue:
    def __init__(self, lane_of: LaneOf = lambda _, changed: "changed" if changed else None) -> None:
        self._lane_of = lane_of
        # The lane of each key. One that is busy joins it only afterwards.
        self._waiting: dict[str, str | None] = {}
        self._lanes: OrderedDict[str, deque[str]] = OrderedDict()
        self._slow_lane: OrderedDict[str, None] = OrderedDict()
        self._in_lanes, self._turn = asyncio.Semaphore(0), 0
        self._busy_since: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._backoff: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: str, changed: bool = True) -> None:
        known = key in self._waiting
        if self._waiting.get(key) is not None:
            return
        self._waiting[key] = self._lane_of(key, changed)
        if key not in self._busy_since:
            self._line_up(key)
            if not known:
                self._in_lanes.release()

    def add_routine(self, key: str) -> None:
        self.add(key, changed=False)

    def longest_busy_seconds(self) -> float:
        now = time.monotonic()
        return now - min(self._busy_since.values(), default=now)

    async def work(self, handle: Callable[[str], Awaitable[float | None]]) -> None:
        """One worker. `handle` returns the seconds after which it wants the key again."""
        while True:
            await self._in_lanes.acquire()
            key = self._take()
            del self._waiting[key]
            self._busy_since[key] = time.monotonic()
            if timer := self._timers.pop(key, None):
                timer.cancel()
            try:
                delay, failed = await handle(key), False
                self._backoff.pop(key, None)
            except Exception:
                delay, failed = self._backoff.get(key, _FIRST_BACKOFF_SECONDS), True
                self._backoff[key] = min(2 * delay, _LONGEST_BACKOFF_SECONDS)
                logger.exception("Reconciling %s failed; trying again in %g s", key, delay)
            del self._busy_since[key]
            if key in self._waiting:
                self._line_up(key)
                self._in_lanes.release()
            elif delay is not None:
                # Work that failed, or must be done again at once, is not routine.
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key, failed or not delay)
            # A run of keys that need no request would otherwise keep the watches and the probes waiting.
            await asyncio.sleep(0)

    def _line_up(self, key: str) -> None:
        if (lane := self._waiting[key]) is None:
            self._slow_lane[key] = None
        else:
            self._slow_lane.pop(key, None)
            self._lanes.setdefault(lane, deque()).append(key)

    def _take(self) -> str:
        self._turn += 1
        if self._slow_lane and not (self._lanes and self._turn % SLOW_LANE_TURN):
            return self._slow_lane.popitem(last=False)[0]
        lane, keys = self._lanes.popitem(last=False)
        if len(keys) > 1:
            self._lanes[lane] = keys
        return keys.popleft()


class Pacer:
    """Spaces out the reconciles of a namespace's very large builds. Each keeps the event loop busy for a while."""

    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}
        self._turns: dict[str, float] = {}

    def delay(self, key: str, namespace: str, size: int, now: float) -> float:
        """0 if it is this build's turn. Otherwise it keeps its place, and holds no worker meanwhile."""
        if key not in self._turns:
            if size <= _FREE_BYTES:
                return 0
            self._turns[key] = max(now, self._free_at.get(namespace, now))
            self._free_at[namespace] = self._turns[key] + (size - _FREE_BYTES) * _SECONDS_PER_BYTE
        if self._turns[key] > now:
            return self._turns[key] - now
        self.forget(key)
        return 0

    def forget(self, key: str) -> None:
        self._turns.pop(key, None)
