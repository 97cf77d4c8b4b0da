"""Hints that get a large file to the disk sooner. None replaces the last fsync, which also reports their failures."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

STEP_BYTES = 16 << 20
_SYNC_FILE_RANGE_WRITE = 2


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
