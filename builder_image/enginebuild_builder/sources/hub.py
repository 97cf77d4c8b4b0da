"""A Hugging Face repository, downloaded into the workspace."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import httpx

from enginebuild_api.keys import key_of
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_builder.digests import Digests
from enginebuild_builder.incoming import IncomingFile
from enginebuild_builder.progress import Show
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

    def _download(self, name: str, part: Path, target: Path, on_bytes: Callable[[int], None]) -> int:
        """`part` outlives a kill, to be resumed."""
        file, received = self._files[name], 0

        def go_on() -> None:
            nonlocal received
            if incoming.size >= file.size:
                return
            with self._client.download(self._commit, name, start=incoming.size) as response:
                if response.status_code != httpx.codes.PARTIAL_CONTENT:
                    incoming.start_over()
                for chunk in response.iter_bytes():
                    incoming.append(chunk)
                    received += len(chunk)
                    if incoming.size > file.size:
                        return

        def complete() -> bool:
            self._client.patiently(go_on, headway=lambda: incoming.size)
            return incoming.finish() == (file.sha256 or file.git_id)

        with IncomingFile(part, on_bytes, lambda: _hasher(file)) as incoming:
            on_bytes(resumed := incoming.size)
            if not (matches := complete()) and resumed:
                incoming.start_over()
                matches = complete()
        if not matches:
            part.unlink()
            message = f"{self.field}: the downloaded {name} does not match its digest. Check the mirror or proxy."
            raise BuildError(Reason.SOURCE_CORRUPT, message)
        part.replace(target)
        if file.sha256:
            self._digests.remember(target, file.sha256)
        return received


def _hasher(file: RemoteFile) -> "hashlib._Hash":
    """The hash that the Hub states for the file: SHA-256, or else its id in git."""
    return hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
