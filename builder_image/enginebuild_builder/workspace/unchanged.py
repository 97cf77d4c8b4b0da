"""Checks that a stage's input files match the key while it reads them, and detects even a change that was undone.

Before the stage they are compared by digest, which holds between pods. During it they are compared by their stamps,
which need to hold only within this one.
"""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import Fetched
from enginebuild_builder.system.stamps import Stamp, is_fuse
from enginebuild_builder.workspace.digests import Digests

POLL_SECONDS = 0.25
# Loaders look for these by name, so one that appears is read though the key does not cover it.
_SOUGHT = (
    *("model*.safetensors", "*.safetensors.index.json", "diffusion_pytorch_model*", "adapter_config.json"),
    *("tokenizer*", "chat_template*", "special_tokens_map.json", "added_tokens.json", "generation_config.json"),
    "hf_quant_config.json",
)
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def sought_among(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if "/" not in name and any(fnmatchcase(name, each) for each in _SOUGHT))


def changed(what: str) -> BuildError:
    """`what` is a spec field, or a folder of ours."""
    message, remedy = "its files changed during the build.", "Build it again once nothing writes to them."
    if what.startswith("spec."):
        return BuildError(Reason.SOURCE_CORRUPT, what, message, remedy, retryable=True)
    return BuildError(Reason.BUILD_FAILED, "", f"{what}: {message}", remedy, retryable=True)


@contextmanager
def unchanged(inputs: Mapping[str, Fetched], digests: Digests) -> Iterator[None]:
    """Raises if an input differs from its digest before or during the body. That error replaces the body's own."""
    watches = [_Watch(what, fetched, digests) for what, fetched in inputs.items()]
    done = threading.Event()

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            for watch in watches:
                watch.poll()

    def check() -> None:
        for watch in watches:
            watch.check()

    check()
    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    except Exception:
        with suppress(OSError):
            check()
        raise
    finally:
        done.set()
    check()


class _Watch:
    def __init__(self, what: str, fetched: Fetched, digests: Digests) -> None:
        self._what, self._fetched, self._digests = what, fetched, digests
        self._folder, self._seen_changed = Path(fetched.folder), False
        files = [self._folder / name for name in fetched.files]
        try:
            route = _route(files)
            self._folders = {path: Stamp.of(path.lstat()) for path in route if _is_folder(path)}
            self._files = {path: _stamp(path) for path in route - self._folders.keys()}
            self._listed_at = self._folder.stat().st_mtime_ns
        except _GONE:
            raise changed(what) from None
        if self._files:
            max(self._files.values(), key=lambda stamp: stamp.ctime_ns).settle()
        self._poll_order = itertools.cycle(self._files)

    def poll(self) -> None:
        """Detects a change that is undone before the end. One file at a time, since a swapped folder shows in any."""
        try:
            if (path := next(self._poll_order, None)) and Stamp.of(path.lstat()) != self._files[path]:
                self._seen_changed = True
            if (modified := self._folder.stat().st_mtime_ns) != self._listed_at:
                self._listed_at = modified
                self._seen_changed |= self._has_other_names()
        except OSError as error:
            self._seen_changed |= isinstance(error, _GONE)

    def check(self) -> None:
        with suppress(*_GONE):
            if not (
                self._seen_changed
                or any(_stamp(path) != stamp for path, stamp in self._files.items())
                or any(map(self._was_renamed, self._folders))
                or self._has_other_names()
                or files_digest(self._digests.of_all(self._folder, self._fetched.files)) != self._fetched.digest
            ):
                return
        raise changed(self._what)

    def _was_renamed(self, folder: Path) -> bool:
        """A rename moves a folder's ctime alone, and its parent's mtime. A new file in it moves both of its own."""
        status = folder.lstat()
        return (
            status.st_ctime_ns not in (self._folders[folder].ctime_ns, status.st_mtime_ns)
            and folder.parent.lstat().st_mtime_ns != self._folders[folder.parent].mtime_ns
            and not is_fuse(status)
        )

    def _has_other_names(self) -> bool:
        if (expected := self._fetched.sought) is None:
            return False
        return sought_among(path.name for path in self._folder.iterdir() if not path.is_dir()) != expected


def _route(files: list[Path]) -> set[Path]:
    """The files, and each folder and link on the way to them."""
    found: set[Path] = set()
    steps = {step for file in files for step in (file, *file.parents)}
    while steps:
        step = steps.pop()
        path = step.parent.resolve() / step.name
        if step.name != ".." and path not in found:
            found.add(path)
            steps.add(path.parent)
            if path.is_symlink():
                target = path.parent / path.readlink()
                steps |= {target, *target.parents}
    return found


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _stamp(path: Path) -> Stamp:
    if not path.is_symlink():
        path.open("rb").close()  # NFS then asks its server, and not its cache.
    return Stamp.of(path.lstat())
