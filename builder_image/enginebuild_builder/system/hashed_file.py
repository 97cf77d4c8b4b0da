"""Writes a stream of blocks to a file, hashing and flushing while later blocks are still being read."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.threads import Workers
from enginebuild_builder.system.write_back import WriteBack, reserve

BLOCKS_IN_FLIGHT = 4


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
