"""How much of a file any process has read: evict it from Linux's page cache first, and count its pages afterwards."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident_bytes(path: Path) -> int:
    mapped = np.memmap(path, mode="r")
    pages = np.zeros(-(-mapped.size // mmap.PAGESIZE), np.uint8)
    if ctypes.CDLL(None, use_errno=True).mincore(mapped.ctypes, ctypes.c_size_t(mapped.size), pages.ctypes):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE
