"""File digests, remembered in the workspace so that unchanged weights are read once."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from enginebuild_api.keys import key_of
from enginebuild_api.request import BuildRequest
from enginebuild_builder.files import sha256_of, write_atomically

DIGESTS_FOLDER = "digests"
# File times come from a coarse clock: a file this fresh could change again and keep them.
_CLOCK_TICK_NS = 20_000_000
_THREADS = 4


class Digests:
    """A digest is filed under the file's inode, size and times. Any write changes the ctime, which none can set."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def for_request(cls, request: BuildRequest) -> Self:
        """With cache.fullHash, an attempt trusts only the digests that it took itself."""
        return cls(Path(request.run_dir if request.spec.cache.full_hash else request.workspace, DIGESTS_FOLDER))

    def of(self, path: Path) -> str:
        before = path.stat()
        note = self._note(before)
        try:
            if len(digest := note.read_text()) == 64:
                return digest
        except FileNotFoundError:
            pass
        settled = time.time_ns() - before.st_ctime_ns > _CLOCK_TICK_NS
        digest = sha256_of(path)
        if settled and self._note(path.stat()) == note:
            self._write(note, digest)
        return digest

    def of_all(
        self, folder: Path, names: Sequence[str], on_bytes: Callable[[int], None] | None = None
    ) -> dict[str, str]:
        def one(name: str) -> str:
            digest = self.of(folder / name)
            if on_bytes:
                on_bytes((folder / name).stat().st_size)
            return digest

        with ThreadPoolExecutor(_THREADS) as pool:
            return dict(zip(names, pool.map(one, names), strict=True))

    def remember(self, path: Path, digest: str) -> None:
        """For a file that was hashed as we wrote it."""
        self._write(self._note(path.stat()), digest)

    def forget(self, path: Path) -> None:
        self._note(path.lstat()).unlink(missing_ok=True)

    def _note(self, status: os.stat_result) -> Path:
        return self._folder / key_of([status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])

    def _write(self, note: Path, digest: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(note, digest, sync=False)
