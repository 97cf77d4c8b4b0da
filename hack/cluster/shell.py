"""Where things are kept, and how programs are run."""

import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
# ./dev sets it. The default lets the benchmarks that need no cluster run without ./dev.
HOME = Path(os.environ.get("ENGINEBUILD_DEV_HOME", "~/.cache/enginebuild")).expanduser().resolve()
# Tools and image layers, which outlive any one cluster.
CACHE = HOME / "cluster-cache"
# All that belongs to the running cluster. `down` deletes it.
STATE = HOME / "cluster"
# Where people are told what goes on. The tests replace it with a stream that pytest does not capture.
notices: TextIO = sys.stderr


class ClusterError(Exception):
    """The cluster could not do what was asked. The message is for people."""


def say(message: str) -> None:
    print(f"cluster: {message}", file=notices, flush=True)


@contextmanager
def doing(what: str, interval: float = 30) -> Iterator[None]:
    """Says what the block does, and again at intervals for as long as it lasts."""
    started, ended = time.monotonic(), threading.Event()

    def remind() -> None:
        while not ended.wait(interval):
            say(f"still {what} ({time.monotonic() - started:.0f} s)")

    say(what)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def run(*argv: str | Path, stdin: str = "", env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Returns the program's output, and shows its errors only if it fails."""
    done = subprocess.run(argv, input=stdin, env={**os.environ, **(env or {})}, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise ClusterError(f"{shlex.join(map(str, argv))} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 180) -> T:
    """Calls the probe until it returns something true. A ClusterError from it means not yet."""
    deadline = time.monotonic() + timeout
    pause = 0.25
    while True:
        problem = ""
        try:
            if found := probe():
                return found
        except ClusterError as error:
            problem = f"\n{error}"
        if time.monotonic() > deadline:
            raise ClusterError(f"gave up waiting for {what} after {timeout:.0f} s{problem}")
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
