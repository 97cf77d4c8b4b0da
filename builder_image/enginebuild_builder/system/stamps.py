"""File metadata that shows a change without reading the file."""

import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

_MOUNTS = Path("/proc/self/mountinfo")
_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 20_000_000


class Stamp(NamedTuple):
    """Any write, rename or new copy changes the ctime, which no program can set."""

    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def settle(self) -> None:
        """Waits until another change would give another stamp. File times are coarse: Lustre's are whole seconds."""
        tick = _CLOCK_TICK_NS + (0 if self.ctime_ns % _SECOND_NS else _SECOND_NS)
        age = max(time.time_ns() - self.ctime_ns, 0)
        if age < tick:
            time.sleep((tick - age) / _SECOND_NS)


def is_fuse(status: os.stat_result) -> bool:
    """Bucket mounts are FUSE file systems. They make up inode numbers and folders' times, anew for each mount."""
    return _type_of(status.st_dev).startswith("fuse")


@cache
def _type_of(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    lines = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
    return next((line.partition(" - ")[2].split()[0] for line in lines if line.split()[2] == number), "")
