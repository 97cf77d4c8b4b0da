"""An artifact in an OCI registry. A large file is split into several layers."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.system.incoming import CHUNK_BYTES, IncomingFile
from enginebuild_builder.system.threads import parallel_map
from enginebuild_builder.system.write_back import WriteBack, reserve
from enginebuild_builder.transport.oras import Oras

# GHCR allows a layer 10 GB, and its upload 10 minutes.
MAX_LAYER_BYTES = 4 << 30
TITLE = "org.opencontainers.image.title"
_PART_OF = "dev.enginebuild.part-of"

ARTIFACT_TYPE = "application/vnd.enginebuild.artifact.v1"
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"

Descriptors = list[dict[str, object]]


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


class Repository:
    def __init__(self, field: str, name: str, *, plain_http: bool, docker_config: Path | None = None) -> None:
        self._field, self._name = field, name
        self._oras = Oras(field, name, plain_http=plain_http, docker_config=docker_config)
        # Of the artifact whose manifest was read.
        self._parts: dict[str, list[str]] = {}

    def push_files(self, folder: Path, files: Sequence[FileEntry], on_bytes: Callable[[int], None]) -> Descriptors:
        """oras skips a blob that the registry has."""

        def push(layer: Layer) -> dict[str, object]:
            sha256 = layer.sha256(folder)
            if layer.is_part:
                self._push_blob(sha256, layer.size, "-", layer.chunks(folder))
            else:
                self._push_blob(sha256, layer.size, str(folder / layer.file.path))
            on_bytes(layer.size)
            return layer.descriptor(sha256)

        return parallel_map(push, [layer for file in files for layer in layers_of(file)])

    def tag(self, manifest: Manifest, layers: Descriptors, tag: str) -> str:
        """Makes an artifact of the pushed files. Returns its URI, by digest."""
        with tempfile.TemporaryDirectory() as scratch:
            config, index = Path(scratch, "config"), Path(scratch, "manifest")
            config.write_text("{}")
            self._push_blob(sha256_of(config), 2, str(config))
            index.write_text(json.dumps(_oci_manifest(manifest, layers, sha256_of(config))))
            self._oras.run("manifest", "push", f"{self._name}:{tag}", str(index))
            return f"oci://{self._name}@sha256:{sha256_of(index)}"

    def read_manifest(self, version: str) -> bytes:
        """The artifact's manifest.json. `version` is `:TAG` or `@DIGEST`."""
        index = json.loads(self._oras.run("manifest", "fetch", self._name + version))
        titles = {layer.get("annotations", {}).get(TITLE): layer["digest"] for layer in index.get("layers", ())}
        if index.get("artifactType") != ARTIFACT_TYPE or MANIFEST_NAME not in titles:
            message = f"{self._name}{version} is not an enginebuild artifact."
            raise BuildError(Reason.SOURCE_CORRUPT, self._field, message)
        self._parts = split_files(index["layers"])
        return self._oras.run(*self._blob_fetch(titles[MANIFEST_NAME]))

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
                raise BuildError(Reason.SOURCE_CORRUPT, self._field, f"{file.path} is too long.")
            on_bytes(size - before)
            on_size(size)

        try:
            for digest in digests:
                self._oras.run_into(output, self._blob_fetch(digest), watch)
        except BuildError as error:
            if error.reason is Reason.SOURCE_CORRUPT:
                return False
            raise
        return size == file.size

    def _blob_fetch(self, digest: str) -> list[str]:
        return ["blob", "fetch", "--output", "-", f"{self._name}@{digest}"]

    def _push_blob(self, sha256: str, size: int, source: str, feed: Iterable[bytes] = ()) -> None:
        self._oras.run("blob", "push", "--size", str(size), f"{self._name}@sha256:{sha256}", source, feed=feed)


def _oci_manifest(manifest: Manifest, layers: Descriptors, config_sha256: str) -> dict[str, object]:
    resolved = manifest.resolved
    annotations = {
        "org.opencontainers.image.created": manifest.created_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "dev.enginebuild.digest": manifest.digest,
        "dev.enginebuild.model": resolved.model,
        "dev.enginebuild.revision": resolved.revision,
        "dev.enginebuild.output": manifest.output.value,
        "dev.enginebuild.gpu": resolved.gpu_product,
        "dev.enginebuild.tensorrt-llm": resolved.tensorrt_llm_version,
        "dev.enginebuild.validation": manifest.validation.result,
    }
    return {
        "schemaVersion": 2,
        "mediaType": _MANIFEST_TYPE,
        "artifactType": ARTIFACT_TYPE,
        "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": f"sha256:{config_sha256}", "size": 2},
        "layers": layers,
        "annotations": {name: value for name, value in annotations.items() if value},
    }
