"""Writes large files. A hint to the kernel never replaces the last fsync, which also reports its failures."""

import ctypes
import hashlib
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.threads import Workers

STEP_BYTES = 16 << 20
_SYNC_FILE_RANGE_WRITE = 2

BLOCKS_IN_FLIGHT = 4


def reserve(descriptor: int, size: int) -> None:
    """Allocates a file at once. Where a file system cannot, os.posix_fallocate would write to every block instead."""
    if size and sys.platform == "linux":
        ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))


class WriteBack:
    """Sends a file to the disk while it is still being written. The pages stay cached for the next stage.

    The call waits whenever the disk's queue is full, so it has a thread of its own. Close this before the file.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._sent, self._thread = descriptor, 0, ThreadPoolExecutor(1)

    def up_to(self, size: int) -> None:
        """The bytes before `size` have been written."""
        end = size - size % STEP_BYTES
        if end > self._sent and sys.platform == "linux":
            span = ctypes.c_int64(self._sent), ctypes.c_int64(end - self._sent)
            self._thread.submit(ctypes.CDLL(None).sync_file_range, self._descriptor, *span, _SYNC_FILE_RANGE_WRITE)
        self._sent = end

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def write_hashed(path: Path, blocks: Iterable[memoryview], expected_size: int = 0) -> FileEntry:
    """Returns once the file is on disk. A block must not change after it has been handed over."""
    digest = hashlib.sha256()
    # Each has one thread, which keeps its blocks in order. Hashing and writing release the GIL.
    with (
        path.open("wb") as file,
        closing(WriteBack(file.fileno())) as write_back,
        Workers(backlog=BLOCKS_IN_FLIGHT) as hasher,
        Workers(backlog=BLOCKS_IN_FLIGHT) as writer,
    ):

        def write(block: memoryview) -> None:
            file.write(block)
            write_back.up_to(file.tell())

        reserve(file.fileno(), expected_size)
        for block in blocks:
            hasher.submit(digest.update, block)
            writer.submit(write, block)
        hasher.wait()
        writer.wait()
        file.truncate()
        os.fsync(file.fileno())
        return FileEntry(path=path.name, size=file.tell(), sha256=digest.hexdigest())
