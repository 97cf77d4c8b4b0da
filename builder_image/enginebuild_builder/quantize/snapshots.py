"""Now and then stores how far quantizing has come, so that an attempt after a killed one need not start again."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.serialization import safe_globals

from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.lockstep import Position
from enginebuild_builder.system.files import fsync

# So many times as long is worked as a snapshot takes.
WORK_PER_SNAPSHOT = 10
_FIRST_BYTES_PER_SECOND, _LEAST_SECONDS = 500e6, 0.1


class Snapshots:
    """Each rank of `world` has a file of its own, and a layer counts only once all have theirs."""

    def __init__(self, folder: Path, rank: int, world: Group, size: int) -> None:
        """`size` is about how many bytes one takes."""
        self._folder, self._name, self._world = folder, f"rank{rank}.snapshot", world
        self._cost, self._last = _LEAST_SECONDS + size / _FIRST_BYTES_PER_SECOND, time.monotonic()

    def latest(self) -> tuple[int, Any]:
        """The layer to go on with, and what was stored before it."""
        mine = {int(path.name.partition("-")[0]) for path in self._folder.glob(f"*-{self._name}")}
        if not (layer := max(set.intersection(*self._world.collect(mine)), default=0)):
            return 0, None
        with safe_globals([Position]):
            return layer, torch.load(self._folder / f"{layer}-{self._name}", map_location="cpu", weights_only=True)

    def forget(self) -> None:
        """Before the files that they tell of are moved."""
        for path in self._folder.glob(f"*-{self._name}"):
            path.unlink()

    def offer(self, layer: int, state: Callable[[], object]) -> None:
        """Stores `state` if it is time to, unless it gives None on any rank."""
        started = time.monotonic()
        if not self._world.broadcast(started - self._last >= WORK_PER_SNAPSHOT * self._cost):
            return
        path, private = self._folder / f"{layer}-{self._name}", self._folder / self._name
        if all(self._world.collect((found := state()) is not None)):
            torch.save(found, private)
            fsync(private)
            private.rename(path)
            fsync(self._folder)
            self._world.collect(None)
            for older in set(self._folder.glob(f"*-{self._name}")) - {path}:
                older.unlink()
        self._last = time.monotonic()
        self._cost = max(self._last - started, _LEAST_SECONDS)
