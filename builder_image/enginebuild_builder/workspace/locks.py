"""Locks in the workspace. The kernel, or an NFS server, releases one when its holder dies."""

import errno
import fcntl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import Progress
from enginebuild_builder.system.progress import Show

LOCKS_FOLDER = "locks"
# The lock of a folder of downloads, inside that folder.
FOLDER_LOCK = ".lock"
# The operator ends a pod that logs nothing for spec.run.silenceTimeoutSeconds.
REMINDER_SECONDS = 10.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock_file(workspace: Path, name: str) -> Path:
    """`name` is a key or a run id."""
    return workspace / LOCKS_FOLDER / f"{name}.lock"


def holding(workspace: Path, name: str, on_wait: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
    return holding_file(lock_file(workspace, name), on_wait)


def holding_key(request: BuildRequest, key: str, what: str, stage: str, show: Show) -> AbstractContextManager[None]:
    """Locks an artifact or a checkpoint, as `what` says, and shows the wait for it."""
    waiting = Progress(stage=stage, message=f"Waiting for another build of this {what}")
    return holding(Path(request.workspace), key, lambda: show(waiting))


@contextmanager
def holding_run(request: BuildRequest) -> Iterator[None]:
    """Marks a run outside a cluster as running, for pruning."""
    with ExitStack() as stack:
        with suppress(OSError, BuildError):  # Prepare explains a workspace that cannot be written or locked.
            stack.enter_context(holding(Path(request.workspace), request.run_id))
        yield


@contextmanager
def holding_file(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """While another holds the lock, `on_wait` is called at once and then at intervals."""
    timeout = 0.0
    while True:
        with trying(path, timeout) as held:
            if held:
                yield
                return
        on_wait()
        timeout = REMINDER_SECONDS


@contextmanager
def trying(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Yields whether the lock could be taken."""
    with ExitStack() as stack:
        try:
            # The fallback is a marker file, which a killed pod would leave behind for ever.
            stack.enter_context(FileLock(path, fallback_to_soft=False).acquire(timeout=seconds, poll_interval=0.2))
            held = True
        except Timeout:
            held = False
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            message = f"its file system gives no flock locks ({error.strerror})."
            remedy = "Mount Lustre with the option flock, and NFS with its lock service running, or use another volume."
            raise BuildError(Reason.INVALID_SPEC, "spec.workspace", message, remedy) from None
        yield held


def is_held(workspace: Path, name: str) -> bool:
    """Writes nothing, so it works on a read-only mount."""
    try:
        with lock_file(workspace, name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in (errno.ENOENT, *_NO_FLOCK):
            raise
    return False
