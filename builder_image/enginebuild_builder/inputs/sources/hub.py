"""A Hugging Face repository, downloaded into the workspace."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_api.resources.results import Progress
from enginebuild_builder.inputs.sources.download import DownloadedSource
from enginebuild_builder.system.files import fsync, sha256_of
from enginebuild_builder.system.progress import Show
from enginebuild_builder.transport.hub_repo import NEVER_REWRITES, HubRepo, RemoteFile
from enginebuild_builder.transport.watched import watched
from enginebuild_builder.workspace.digests import Digests


class HubFiles(DownloadedSource):
    def __init__(self, repo: HubRepo, downloads: Path, digests: Digests, show: Show) -> None:
        self._repo, self._patiently = repo, repo.faults.patiently
        self.revision = self._commit = self._patiently(repo.commit, show)
        self._files = self._patiently(lambda: repo.files(self._commit), show)
        self.versions = {name: file.git_id for name, file in self._files.items()}
        super().__init__(repo.field, {name: file.size for name, file in self._files.items()}, downloads, digests, show)

    def read(self, name: str) -> bytes:
        return self._patiently(lambda: self._repo.read(self._commit, name), self._show)

    def folder(self, names: Sequence[str]) -> Path:
        """Named for the contents, so commits that change only other files share it."""
        return self._downloads / key_of({name: self._files[name].git_id for name in names})

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        # The digests of large files are in the listing, and lead to the artifacts that others built from them.
        self._require_access(names)
        folder = self.folder(names)
        self._download_all(folder, [name for name in names if not self._files[name].sha256])
        return {name: self._files[name].sha256 or self._digests.of(folder / name) for name in names}

    def _check_access(self, name: str) -> None:
        self._patiently(lambda: self._repo.offers_xet(self._commit, name), self._show)

    def _is_whole(self, path: Path, name: str) -> bool:
        return _matches(path, self._files[name], self._digests.of)

    def _download(self, name: str, part: Path, target: Path, on_bytes: Callable[[int], None]) -> None:
        """`part` is the library's folder. It cannot go on with what a killed process left there."""
        file = self._files[name]
        shutil.rmtree(part, ignore_errors=True)
        part.unlink(missing_ok=True)
        part.mkdir()
        try:
            path, seen = self._receive(file, part, on_bytes)
            # Some versions of Xet write out of order, so only a match proves anything.
            proven = NEVER_REWRITES and seen is not None and seen == file.sha256
            if not (proven or _matches(path, file, sha256_of)):
                raise self._mismatch(name)
            fsync(path)
            path.replace(target)
        finally:
            shutil.rmtree(part, ignore_errors=True)
        if file.sha256:
            self._digests.remember(target, file.sha256)

    def _receive(self, file: RemoteFile, scratch: Path, on_bytes: Callable[[int], None]) -> tuple[Path, str | None]:
        most = 0

        def on_size(size: int) -> None:
            nonlocal most
            if size > file.size:
                raise self._mismatch(file.name)
            on_bytes(max(size - most, 0))
            most = max(size, most)

        def on_wait(progress: Progress) -> None:
            on_bytes(0)
            self._show(progress)

        def attempt() -> tuple[Path, str | None]:
            return watched(lambda: self._repo.download(self._commit, file, scratch), scratch, on_size)

        received = self._patiently(attempt, on_wait, headway=lambda: most)
        on_size(file.size)
        return received

    def _mismatch(self, name: str) -> BuildError:
        message = f"the downloaded {name} does not match its digest."
        return BuildError(Reason.SOURCE_CORRUPT, self.field, message, "Check the mirror or proxy.")


def _matches(path: Path, file: RemoteFile, sha256: Callable[[Path], str]) -> bool:
    if file.sha256:
        return sha256(path) == file.sha256
    # The Git blob id is the only digest that the Hub states for a small file.
    start = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: start).hexdigest() == file.git_id
