"""Objects in S3, downloaded into the workspace."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_builder.inputs.sources.download import DownloadedSource
from enginebuild_builder.system.files import is_plain_name, write_atomically
from enginebuild_builder.system.progress import Show
from enginebuild_builder.transport.s3 import S3Folder
from enginebuild_builder.workspace.digests import Digests


class BucketFiles(DownloadedSource):
    """S3 states no SHA-256, so the files are downloaded before their digests are known. That happens once."""

    def __init__(self, bucket: S3Folder, downloads: Path, digests: Digests, show: Show, nested: bool) -> None:
        self._bucket = bucket
        self._objects = {name: entry for name, entry in bucket.objects(nested=nested).items() if is_plain_name(name)}
        sizes = {name: entry.size for name, entry in self._objects.items()}
        self.versions = {name: key_of(astuple(entry)) for name, entry in self._objects.items()}
        super().__init__(bucket.field, sizes, downloads, digests, show)

    def read(self, name: str) -> bytes:
        return self._bucket.read(name)

    def folder(self, names: Sequence[str]) -> Path:
        # Some servers give one fixed or empty ETag to every file that was put on their disk directly.
        versions = {name: astuple(self._objects[name]) for name in names}
        return self._downloads / key_of([self._bucket.endpoint, self._bucket.uri, versions])

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        self.fetch(names)
        return self._digests.of_all(self.folder(names), names)

    def _check_access(self, name: str) -> None:
        self._bucket.check_access(name)

    def _is_whole(self, path: Path, name: str) -> bool:
        return _digest_file(path).is_file() and _digest_file(path).read_text() == self._digests.of(path)

    def _download(self, name: str, part: Path, target: Path, on_bytes: Callable[[int], None]) -> None:
        digest = self._bucket.download(name, self.size(name), part, on_bytes)
        if self._bucket.listed(name) != self._objects[name]:
            raise BuildError(Reason.SOURCE_CORRUPT, self.field, f"{name} changed while it was read.", retryable=True)
        write_atomically(_digest_file(target), digest)
        part.replace(target)
        self._digests.remember(target, digest)


def _digest_file(path: Path) -> Path:
    """Holds the digest that the file had when it arrived."""
    return path.with_name(f".{path.name}.sha256")
