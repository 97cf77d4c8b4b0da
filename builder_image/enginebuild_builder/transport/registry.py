"""The blobs, manifests and tags of one repository in an OCI registry, whatever they hold."""

import hashlib
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from enginebuild_api.protocol.manifest import Manifest
from enginebuild_builder.transport.oras import Oras

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
CREATED = "org.opencontainers.image.created"

Json = dict[str, Any]


class Repository:
    """A `version` is `:TAG` or `@DIGEST`. oras skips a blob or a manifest that the registry has."""

    def __init__(self, field: str, name: str, *, plain_http: bool, docker_config: Path | None = None) -> None:
        self.field, self.name = field, name
        self.oras = Oras(field, name, plain_http=plain_http, docker_config=docker_config)

    def manifest(self, version: str) -> Json:
        found: Json = json.loads(self.oras.run("manifest", "fetch", self.name + version))
        return found

    def blob(self, digest: str) -> bytes:
        return self.oras.run(*self.blob_fetch(digest))

    def blob_fetch(self, digest: str) -> list[str]:
        """The words with which oras writes a blob to its output."""
        return ["blob", "fetch", "--output", "-", f"{self.name}@{digest}"]

    def push_blob(self, digest: str, size: int, source: Path | Iterable[bytes]) -> None:
        """The registry keeps it only if it has that digest."""
        path, feed = (str(source), ()) if isinstance(source, Path) else ("-", source)
        self.oras.run("blob", "push", "--size", str(size), f"{self.name}@{digest}", path, feed=feed)

    def push_bytes(self, media_type: str, data: bytes) -> Json:
        """Returns the blob's descriptor."""
        descriptor = _descriptor(media_type, data)
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            self.push_blob(descriptor["digest"], len(data), Path(file.name))
        return descriptor

    def push_manifest(self, document: Json, tag: str | None = None) -> Json:
        """Returns its descriptor."""
        data = json.dumps(document).encode()
        descriptor = _descriptor(document["mediaType"], data)
        version = f":{tag}" if tag else f"@{descriptor['digest']}"
        self.oras.run("manifest", "push", self.name + version, "-", feed=[data])
        return descriptor

    def copy_from(self, source: "Repository", digest: str) -> None:
        """A manifest and its blobs, without a tag."""
        self.oras.copy_from(source.oras, f"{source.name}@{digest}")

    def tag(self, digest: str, tag: str) -> None:
        self.oras.run("tag", f"{self.name}@{digest}", tag)


def annotations_of(manifest: Manifest) -> dict[str, str]:
    resolved = manifest.resolved
    annotations = {
        CREATED: manifest.created_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "dev.enginebuild.digest": manifest.digest,
        "dev.enginebuild.model": resolved.model,
        "dev.enginebuild.revision": resolved.revision,
        "dev.enginebuild.output": manifest.output.value,
        "dev.enginebuild.gpu": resolved.gpu_product,
        "dev.enginebuild.tensorrt-llm": resolved.tensorrt_llm_version,
        "dev.enginebuild.validation": manifest.validation.result,
    }
    return {name: value for name, value in annotations.items() if value}


def _descriptor(media_type: str, data: bytes) -> Json:
    return {"mediaType": media_type, "digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}
