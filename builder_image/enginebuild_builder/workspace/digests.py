"""File digests, remembered in the workspace so that unchanged weights are read once."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_builder.system.files import sha256_of_open, write_atomically
from enginebuild_builder.system.machine import usable_cores
from enginebuild_builder.system.stamps import Stamp, is_fuse
from enginebuild_builder.system.threads import parallel_map

DIGESTS_FOLDER = "digests"
_SAMPLES, _SAMPLE_BYTES = 16, 4096
# Each holds about 12 MiB, and the prepare pod requests 256.
_MOST_THREADS = 8


class Digests:
    """A digest is filed under the file's volume, path, inode, size and times."""

    def __init__(self, folder: Path, volumes: Mapping[str, str] | None = None) -> None:
        """`volumes` names mounts as every pod would. The workspace's name is empty; unless given, it holds `folder`."""
        self._folder = folder
        mounts = {Path(path).resolve(): name for name, path in (volumes or {"": str(folder.parent)}).items()}
        self._innermost_first = sorted(mounts.items(), reverse=True)

    @classmethod
    def for_request(cls, request: BuildRequest) -> Self:
        """With cache.fullHash, an attempt trusts only the digests that it took itself."""
        folder = Path(request.run_dir if request.spec.cache.full_hash else request.workspace, DIGESTS_FOLDER)
        # Outside a cluster, a claim's name is any folder's that the user gives it to.
        volumes = {f"{request.namespace or path}/{claim}": path for claim, path in request.volumes.items()}
        return cls(folder, volumes | {"": request.workspace})

    def of(self, path: Path) -> str:
        # Through one descriptor, because the name may lead to another file at any moment.
        with path.open("rb") as file:
            stamp, note = Stamp.of(os.fstat(file.fileno())), self._note(path, file)
            with suppress(FileNotFoundError):
                if len(digest := note.read_text()) == 64:
                    return digest
            stamp.settle()
            digest = sha256_of_open(file)
            if self._note(path, file) == note:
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

        threads = min(usable_cores(), _MOST_THREADS)
        return dict(zip(names, parallel_map(one, names, least_threads=threads), strict=True))

    def remember(self, path: Path, digest: str) -> None:
        """For a file that was hashed as we wrote it."""
        with path.open("rb") as file:
            self._write(self._note(path, file), digest)

    def moved(self, old: Path, new: Path) -> None:
        """For a file whose folder we renamed."""
        with suppress(FileNotFoundError), new.open("rb") as file:
            self._note(old, file).replace(self._note(new, file))

    def forget(self, path: Path) -> None:
        if path.is_file() and not path.is_symlink():
            with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
                self._note(path, file).unlink()

    def _note(self, path: Path, file: BinaryIO) -> Path:
        status = os.fstat(file.fileno())
        identity = _sample(file, status.st_size) if is_fuse(status) else status.st_ino
        return self._folder / key_of([self._place(path), identity, Stamp.of(status)])

    def _place(self, path: Path) -> tuple[str | None, str]:
        path = path.resolve()
        for mount, name in self._innermost_first:
            if path.is_relative_to(mount):
                return name, str(path.relative_to(mount))
        return None, str(path)

    def _write(self, note: Path, digest: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(note, digest, sync=False)


def _sample(file: BinaryIO, size: int) -> str:
    """A hash of blocks spread over the file, which tells files apart where inode numbers cannot."""
    last = max(size - _SAMPLE_BYTES, 0)
    starts = sorted({last * number // (_SAMPLES - 1) for number in range(_SAMPLES)})
    return hashlib.sha256(b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, start) for start in starts)).hexdigest()
