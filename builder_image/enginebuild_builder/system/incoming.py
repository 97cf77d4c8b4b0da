"""A file that is hashed, and written out to the disk, while the rest of it is still arriving."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Self

from enginebuild_builder.system.threads import Workers
from enginebuild_builder.system.write_back import STEP_BYTES, WriteBack, reserve

CHUNK_BYTES = 1 << 20


class IncomingFile:
    """A thread follows the writers and hashes the file from the page cache, so no block waits in our memory."""

    def __init__(self, path: Path, on_bytes: Callable[[int], None]) -> None:
        self._path, self._on_bytes = path, on_bytes
        self._hash, self._buffer = hashlib.sha256(), memoryview(bytearray(CHUNK_BYTES))
        self._follower = Workers()
        # The kernel lets one thread write to a file at a time, and the others would spin there.
        self._writing = threading.Lock()
        # Every byte before `size` has arrived, and those before `_followed` have gone to the hashing thread.
        self.size = self._followed = 0

    def __enter__(self) -> Self:
        self._path.touch()
        self._file = self._path.open("r+b", buffering=0)
        self._write_back = WriteBack(self._file.fileno())
        return self

    def __exit__(self, *error: object) -> None:
        with self._file, closing(self._write_back):
            self._follower.__exit__(*error)

    def reserve(self, size: int) -> None:
        """Makes writing faster."""
        reserve(self._file.fileno(), size)

    def write_at(self, offset: int, data: bytes) -> None:
        """From any thread, beyond `size`."""
        written = 0
        with self._writing:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], offset + written)
        self._on_bytes(written)

    def arrived(self, size: int) -> None:
        """Every byte before `size` is written. Waits if the hash has fallen behind."""
        self.size = size
        if (end := size - size % STEP_BYTES) > self._followed:
            self._follow(end)

    def finish(self) -> str:
        """Returns the digest of what has arrived, once it is on disk."""
        self._follow(self.size)
        self._follower.wait()
        os.fsync(self._file.fileno())
        return self._hash.hexdigest()

    def _follow(self, end: int) -> None:
        self._write_back.up_to(end)
        self._follower.submit(self._hash_range, self._followed, end)
        self._followed = end

    def _hash_range(self, offset: int, end: int) -> None:
        while count := os.preadv(self._file.fileno(), [self._buffer[: end - offset]], offset):
            self._hash.update(self._buffer[:count])
            offset += count
