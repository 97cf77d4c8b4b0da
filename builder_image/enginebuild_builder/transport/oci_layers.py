"""How an artifact's files map to the layers of an OCI manifest. A large file is split into several."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.incoming import CHUNK_BYTES

# GHCR allows a layer 10 GB, and its upload 10 minutes.
MAX_LAYER_BYTES = 4 << 30
TITLE = "org.opencontainers.image.title"
_PART_OF = "dev.enginebuild.part-of"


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

    def descriptor(self, sha256: str) -> dict[str, object]:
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


def split_files(descriptors: list[dict[str, Any]]) -> dict[str, list[str]]:
    """By path, the digests of a file's parts in order."""
    parts: dict[str, list[str]] = {}
    for descriptor in descriptors:
        if path := descriptor.get("annotations", {}).get(_PART_OF):
            parts.setdefault(path, []).append(descriptor["digest"])
    return parts
