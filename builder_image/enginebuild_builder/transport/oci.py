"""An artifact as an OCI artifact, with a layer for each file. A large file is split into several layers."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.incoming import CHUNK_BYTES, IncomingFile
from enginebuild_builder.system.threads import parallel_map
from enginebuild_builder.system.write_back import WriteBack, reserve
from enginebuild_builder.transport.registry import MANIFEST_TYPE, Json, Repository, annotations_of

# GHCR allows a layer 10 GB, and its upload 10 minutes.
MAX_LAYER_BYTES = 4 << 30
TITLE = "org.opencontainers.image.title"
_PART_OF = "dev.enginebuild.part-of"

ARTIFACT_TYPE = "application/vnd.enginebuild.artifact.v1"


@dataclass(frozen=True)
class Layer:
    file: FileEntry
    # The name that `oras pull` gives it.
    title: str
    offset: int
    size: int

    @property
    def is_part(self) -> bool:
        return self.size < self.file.size

    def chunks(self, folder: Path) -> Iterator[bytes]:
        with (folder / self.file.path).open("rb") as stream:
            left = self.size
            stream.seek(self.offset)
            while chunk := stream.read(min(CHUNK_BYTES, left)):
                left -= len(chunk)
                yield chunk

    def sha256(self, folder: Path) -> str:
        if not self.is_part:
            return self.file.sha256
        digest = hashlib.sha256()
        for chunk in self.chunks(folder):
            digest.update(chunk)
        return digest.hexdigest()

    def descriptor(self, sha256: str) -> Json:
        return {
            "mediaType": "application/octet-stream",
            "digest": f"sha256:{sha256}",
            "size": self.size,
            "annotations": {TITLE: self.title} | ({_PART_OF: self.file.path} if self.is_part else {}),
        }


def layers_of(file: FileEntry) -> list[Layer]:
    if file.size <= MAX_LAYER_BYTES:
        return [Layer(file, file.path, 0, file.size)]
    offsets = range(0, file.size, MAX_LAYER_BYTES)
    return [
        Layer(file, f"{file.path}.part-{number:05}-of-{len(offsets):05}", offset, min(offsets.step, file.size - offset))
        for number, offset in enumerate(offsets, 1)
    ]


def split_files(descriptors: list[Json]) -> dict[str, list[str]]:
    """By path, the digests of a file's parts in order."""
    parts: dict[str, list[str]] = {}
    for descriptor in descriptors:
        if path := descriptor.get("annotations", {}).get(_PART_OF):
            parts.setdefault(path, []).append(descriptor["digest"])
    return parts


def push_files(
    repository: Repository, folder: Path, files: Sequence[FileEntry], on_bytes: Callable[[int], None]
) -> list[Json]:
    def push(layer: Layer) -> Json:
        descriptor = layer.descriptor(layer.sha256(folder))
        source = layer.chunks(folder) if layer.is_part else folder / layer.file.path
        repository.push_blob(descriptor["digest"], layer.size, source)
        on_bytes(layer.size)
        return descriptor

    return parallel_map(push, [layer for file in files for layer in layers_of(file)])


def push_artifact(repository: Repository, manifest: Manifest, layers: list[Json], tag: str) -> str:
    """Makes an artifact of the pushed files, and tags it. Returns its digest."""
    artifact = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "artifactType": ARTIFACT_TYPE,
        "config": repository.push_bytes("application/vnd.oci.empty.v1+json", b"{}"),
        "layers": layers,
        "annotations": annotations_of(manifest),
    }
    return str(repository.push_manifest(artifact, tag)["digest"])


class PublishedArtifact:
    def __init__(self, repository: Repository, artifact: Json) -> None:
        layers = artifact.get("layers", [])
        self._repository, self._parts = repository, split_files(layers)
        self.titles: dict[str, str] = {layer.get("annotations", {}).get(TITLE): layer["digest"] for layer in layers}

    def read_manifest(self) -> bytes:
        return self._repository.blob(self.titles[MANIFEST_NAME])

    def fetch(self, file: FileEntry, path: Path, on_bytes: Callable[[int], None]) -> bool:
        """Whether the file arrived whole. oras checks each layer, so only a file of several needs hashing here."""
        with path.open("wb") as output:
            if parts := self._parts.get(file.path):
                with IncomingFile(path, on_bytes) as incoming:
                    whole = self._fetch_blobs(parts, file, output, on_bytes, incoming.arrived)
                    return whole and incoming.finish() == file.sha256
            with closing(WriteBack(output.fileno())) as write_back:
                whole = self._fetch_blobs([f"sha256:{file.sha256}"], file, output, on_bytes, write_back.up_to)
                os.fsync(output.fileno())
                return whole

    def _fetch_blobs(
        self,
        digests: Sequence[str],
        file: FileEntry,
        output: IO[bytes],
        on_bytes: Callable[[int], None],
        on_size: Callable[[int], None],
    ) -> bool:
        reserve(output.fileno(), file.size)
        size = 0

        def watch() -> None:
            nonlocal size
            # oras shares our position in the file.
            before, size = size, os.lseek(output.fileno(), 0, os.SEEK_CUR)
            if size > file.size:
                raise BuildError(Reason.SOURCE_CORRUPT, self._repository.field, f"{file.path} is too long.")
            on_bytes(size - before)
            on_size(size)

        try:
            for digest in digests:
                self._repository.oras.run_into(output, self._repository.blob_fetch(digest), watch)
        except BuildError as error:
            if error.reason is Reason.SOURCE_CORRUPT:
                return False
            raise
        return size == file.size
