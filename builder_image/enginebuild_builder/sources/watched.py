"""Follows a download that a library makes, which cannot be stopped and in some versions reports no progress."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from enginebuild_builder.write_back import start_write_back

_WATCH_SECONDS = 0.1


def watched(download: Callable[[], Path], scratch: Path, on_size: Callable[[int], None]) -> Path:
    """Tells `on_size` the length of the .incomplete file below `scratch`, and sends that file on to the disk.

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
        with suppress(FileNotFoundError):  # It has just been renamed.
            path = next(scratch.rglob("*.incomplete"), None)
            on_size(path.stat().st_size if path else 0)
            if path:
                with path.open("rb") as file:
                    start_write_back(file.fileno())
    return result.result()
