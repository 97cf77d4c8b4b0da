"""A Hugging Face repository, downloaded into the workspace."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

import httpx

from enginebuild_api.keys import key_of
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_builder.digests import Digests
from enginebuild_builder.files import fsync
from enginebuild_builder.progress import ByteCounter, Show
from enginebuild_builder.sources.download import DownloadedSource
from enginebuild_builder.sources.hub_client import HubClient, RemoteFile


class HubFiles(DownloadedSource):
    def __init__(self, client: HubClient, downloads: Path, digests: Digests, show: Show) -> None:
        super().__init__(client.field, downloads, digests, show)
        self._client = client
        self.revision = self._commit = self._client.commit()
        self._files = self._client.files(self._commit)

    def names(self) -> Collection[str]:
        return self._files.keys()

    def size(self, name: str) -> int:
        return self._files[name].size

    def read(self, name: str) -> bytes:
        def attempt() -> bytes:
            with self._client.download(self._commit, name) as response:
                return response.read()

        return self._client.patiently(attempt)

    def folder(self, names: Sequence[str]) -> Path:
        """Named for the contents, so commits that change only other files share it."""
        return self._downloads / key_of({name: self._files[name].git_id for name in names})

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        folder = self.folder(names)
        self._download_all(folder, [name for name in names if not self._files[name].sha256])
        return {name: self._files[name].sha256 or self._digests.of(folder / name) for name in names}

    def _is_whole(self, path: Path, name: str) -> bool:
        file = self._files[name]
        if file.sha256:
            return self._digests.of(path) == file.sha256
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, lambda: _hasher(file)).hexdigest() == file.git_id

    def _download(self, name: str, part: Path, target: Path, counter: ByteCounter) -> int:
        file = self._files[name]
        return self._complete(_Part(part, file, counter), file, target)

    def _complete(self, part: "_Part", file: RemoteFile, target: Path) -> int:
        resumed = part.size > 0
        self._client.patiently(lambda: self._continue(part, file), headway=lambda: part.size)
        if resumed and not part.matches():
            part.start_over()
            self._client.patiently(lambda: self._continue(part, file), headway=lambda: part.size)
        if not part.matches():
            part.path.unlink()
            message = f"{self.field}: the downloaded {file.name} does not match its digest. Check the mirror or proxy."
            raise BuildError(Reason.SOURCE_CORRUPT, message)
        fsync(part.path)
        part.path.replace(target)
        if file.sha256:
            self._digests.remember(target, file.sha256)
        return part.received

    def _continue(self, part: "_Part", file: RemoteFile) -> None:
        if part.size >= file.size:
            return
        with self._client.download(self._commit, file.name, start=part.size) as response:
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                part.start_over()
            with part.path.open("ab") as stream:
                for chunk in response.iter_bytes():
                    if self._stopping.is_set():
                        raise InterruptedError("the download was stopped")
                    stream.write(chunk)
                    part.count(chunk)
                    if part.size > file.size:
                        return


class _Part:
    """A file being downloaded, with the running hash of what it holds. It outlives a kill, to be resumed."""

    def __init__(self, path: Path, file: RemoteFile, counter: ByteCounter) -> None:
        self.path, self._file, self._counter = path, file, counter
        path.touch()
        with path.open("rb") as stream:
            self._hash = hashlib.file_digest(stream, lambda: _hasher(file))
        self.size, self.received = path.stat().st_size, 0
        counter.add(self.size)

    def count(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self.size += len(chunk)
        self.received += len(chunk)
        self._counter.add(len(chunk))

    def start_over(self) -> None:
        self.path.write_bytes(b"")
        self._counter.add(-self.size)
        self._hash, self.size = _hasher(self._file), 0

    def matches(self) -> bool:
        return self._hash.hexdigest() == (self._file.sha256 or self._file.git_id)


def _hasher(file: RemoteFile) -> "hashlib._Hash":
    """The hash that the Hub states for the file: SHA-256, or else its id in git."""
    return hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
