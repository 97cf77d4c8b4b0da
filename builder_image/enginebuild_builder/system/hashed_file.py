"""Writes a stream of blocks to a file, hashing and flushing while later blocks are still being read."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.write_back import WriteBack, reserve

BLOCKS_IN_FLIGHT = 4


def write_hashed(path: Path, blocks: Iterable[memoryview], expected_size: int = 0) -> FileEntry:
    """Returns once the file is on disk. A block must not change after it has been handed over."""
    digest = hashlib.sha256()
    # Each pool has one thread, which keeps its blocks in order. Hashing and writing release the GIL.
    with (
        path.open("wb") as file,
        closing(WriteBack(file.fileno())) as write_back,
        ThreadPoolExecutor(1) as hasher,
        ThreadPoolExecutor(1) as writer,
    ):

        def write(block: memoryview) -> None:
            file.write(block)
            write_back.up_to(file.tell())

        reserve(file.fileno(), expected_size)
        in_flight: deque[tuple[Future[None], ...]] = deque()
        for block in blocks:
            in_flight.append((hasher.submit(digest.update, block), writer.submit(write, block)))
            _wait(in_flight, leave=BLOCKS_IN_FLIGHT)
        _wait(in_flight, leave=0)
        file.truncate()
        os.fsync(file.fileno())
        return FileEntry(path=path.name, size=file.tell(), sha256=digest.hexdigest())


def _wait(in_flight: deque[tuple[Future[None], ...]], leave: int) -> None:
    while len(in_flight) > leave:
        for future in in_flight.popleft():
            future.result()
