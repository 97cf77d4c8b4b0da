"""From a URI to a reader of the artifact there."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.system.incoming import CHUNK_BYTES
from enginebuild_builder.system.write_back import write_hashed
from enginebuild_builder.transport.oci import ARTIFACT_TYPE, PublishedArtifact
from enginebuild_builder.transport.oci_image import PublishedImage
from enginebuild_builder.transport.registry import Repository

FIELD = "URI"
_OCI_URI = re.compile(r"oci://([A-Za-z0-9][-\w.:]*(?:/[-\w.]+)+)(:[-\w.]+|@sha256:[0-9a-f]{64})")

OnBytes = Callable[[int], None]
# Writes files to new paths and syncs them, counting their bytes. Returns those that are as the manifest says.
Fetch = Callable[[Mapping[FileEntry, Path], OnBytes], set[FileEntry]]


@dataclass(frozen=True)
class Remote:
    read_manifest: Callable[[], bytes]
    fetch: Fetch
    # Files for which this is the same are stored together. `fetch` takes those of one such group.
    group_of: Callable[[FileEntry], str] = lambda file: file.path
    # What the pointer that led here says the artifact's digest is.
    digest: str | None = None
    is_image: bool = False


def open_remote(uri: str, *, plain_http: bool) -> Remote:
    """Resolves a tag or a pointer once, so it may move meanwhile. Raises ValueError for a URI of no known form."""
    if match := _OCI_URI.fullmatch(uri):
        return _in_registry(Repository(FIELD, match[1], plain_http=plain_http), match[2])
    if re.match(r"s3://[^/]", uri):
        return _in_s3(uri)
    if uri.startswith("file:///"):
        folder = Path(unquote(uri.removeprefix("file://")))
        return Remote((folder / MANIFEST_NAME).read_bytes, singly(partial(_copy, folder)))
    raise ValueError(
        f"{uri}: use s3://BUCKET/PREFIX, oci://REGISTRY/NAME:TAG, oci://REGISTRY/NAME@DIGEST or file:///DIR"
    )


def _in_registry(repository: Repository, version: str) -> Remote:
    document = repository.manifest(version)
    if platforms := document.get("manifests"):
        document = repository.manifest(f"@{platforms[0]['digest']}")
    if document.get("artifactType") == ARTIFACT_TYPE:
        if MANIFEST_NAME in (artifact := PublishedArtifact(repository, document)).titles:
            return Remote(artifact.read_manifest, singly(artifact.fetch))
    elif MANIFEST_NAME in (image := PublishedImage(repository, document)).layers:
        return Remote(image.read_manifest, image.fetch, image.layer_of, is_image=True)
    raise BuildError(Reason.SOURCE_CORRUPT, FIELD, f"{repository.name}{version} is not an enginebuild artifact.")


def _in_s3(uri: str) -> Remote:
    from enginebuild_builder.transport.s3_latest import follow_latest

    pointer = follow_latest(FIELD, uri)
    remote = in_bucket(S3Source(uri=pointer.uri if pointer else uri))
    return replace(remote, digest=pointer.digest) if pointer else remote


def in_bucket(place: S3Source) -> Remote:
    from enginebuild_builder.transport.s3 import S3Folder

    bucket = S3Folder(FIELD, place)
    return Remote(
        partial(bucket.read, MANIFEST_NAME),
        singly(lambda file, path, on_bytes: bucket.download(file.path, file.size, path, on_bytes) == file.sha256),
    )


def singly(fetch_one: Callable[[FileEntry, Path, OnBytes], bool]) -> Fetch:
    return lambda wanted, on_bytes: {file for file, path in wanted.items() if fetch_one(file, path, on_bytes)}


def _copy(folder: Path, file: FileEntry, path: Path, on_bytes: OnBytes) -> bool:
    def blocks() -> Iterator[memoryview]:
        with (folder / file.path).open("rb") as source:
            while source.tell() <= file.size and (chunk := source.read(CHUNK_BYTES)):
                on_bytes(len(chunk))
                yield memoryview(chunk)

    return write_hashed(path, blocks(), file.size).replace(path=file.path) == file
