"""Locks in the workspace. The kernel, or an NFS server, releases one when its holder dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

LOCKS_FOLDER = "locks"


def lock_of(workspace: Path, name: str) -> BaseFileLock:
    """`name` is a key or a run id."""
    return FileLock(workspace / LOCKS_FOLDER / f"{name}.lock")


def is_held(workspace: Path, name: str) -> bool:
    lock = lock_of(workspace, name)
    if not Path(lock.lock_file).exists():
        return False
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def holding(workspace: Path, name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    lock = lock_of(workspace, name)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()
