"""Follows a download that a library makes, which cannot be stopped and in some versions reports no progress."""

import hashlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from io import FileIO
from pathlib import Path

from enginebuild_builder.system.write_back import WriteBack

_WATCH_SECONDS = 0.05
_BLOCK_BYTES = 8 << 20


def watched(download: Callable[[], Path], scratch: Path, on_size: Callable[[int], None]) -> tuple[Path, str | None]:
    """Follows the .incomplete file below `scratch`: tells `on_size` its length, hashes it and sends it to the disk.

    The SHA-256 is of the bytes as they were first seen, and None for a file that arrived too soon to be followed.
    If `on_size` raises, or a signal does, the download is left behind in a thread that does not keep the process alive.
    """
    result: Future[Path] = Future()

    def run() -> None:
        try:
            result.set_result(download())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([result], _WATCH_SECONDS).done:
        on_size(0)
        if file := _open_incomplete(scratch):
            with file:
                digest, path = _follow(file, result, on_size), result.result()
                return path, digest if os.path.samestat(os.fstat(file.fileno()), path.stat()) else None
    return result.result(), None


def _open_incomplete(scratch: Path) -> FileIO | None:
    with suppress(FileNotFoundError, StopIteration):
        return FileIO(next(scratch.rglob("*.incomplete")))
    return None


def _follow(file: FileIO, result: Future[Path], on_size: Callable[[int], None]) -> str:
    digest, block = hashlib.sha256(), memoryview(bytearray(_BLOCK_BYTES))
    with closing(WriteBack(file.fileno())) as write_back:
        while True:
            ended, size = result.done(), os.fstat(file.fileno()).st_size
            on_size(size)
            write_back.up_to(size)
            if count := file.readinto(block):
                digest.update(block[:count])
            elif ended:
                return digest.hexdigest()
            else:
                wait([result], _WATCH_SECONDS)
