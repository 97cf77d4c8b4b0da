"""An artifact as an OCI image, with its files under /models, which a container runtime can mount or run."""

import json
import tarfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.threads import parallel_map
from enginebuild_builder.transport import oci
from enginebuild_builder.transport.base_image import Base
from enginebuild_builder.transport.registry import CREATED, INDEX_TYPE, MANIFEST_TYPE, Json, Repository, annotations_of
from enginebuild_builder.transport.tar_layers import EMPTYING_LAYER, WHITEOUT, TarLayer, members, packed, unpack

# Uncompressed: weights shrink little, and a compressor's output changes with its version.
_LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
_CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
# On a layer: a JSON list of the paths that it holds.
_FILES = "dev.enginebuild.files"


def push_layers(
    repository: Repository, folder: Path, files: Sequence[FileEntry], own: FileEntry, on_bytes: Callable[[int], None]
) -> list[Json]:
    """`own` is manifest.json. It has the last layer to itself, so that a new validation changes no other."""
    for file in files:
        if f"/{WHITEOUT}" in f"/{file.path}":
            message = f"an image cannot hold {file.path}, because a name that starts with {WHITEOUT} deletes a file."
            raise BuildError(Reason.INVALID_SPEC, f"{repository.field}.image", message, "Rename it in the source.")
    return parallel_map(partial(_push_layer, repository, folder, on_bytes), [*packed(files), TarLayer([own])])


def _push_layer(repository: Repository, folder: Path, on_bytes: Callable[[int], None], layer: TarLayer) -> Json:
    digest, size = layer.checked_digest(folder, partial(on_bytes, 0))
    unsent = sum(file.size for file in layer.files)

    def count(_: FileEntry, data: bytes) -> None:
        nonlocal unsent
        unsent -= len(data)
        on_bytes(len(data))

    try:
        repository.push_blob(digest, size, layer.chunks(folder, count))
    except BuildError as error:
        if size <= oci.MAX_LAYER_BYTES:
            raise
        # Registries have no common answer to a layer over their limit.
        remedy = (
            f"{error.remedy} The layer with {layer.files[-1].path} has {size / 1e9:.1f} GB, and an image cannot split "
            f"a file. If that is over the registry's limit, raise it, or remove {repository.field}.image."
        )
        raise BuildError(error.reason, error.field, error.message, remedy.strip(), retryable=error.retryable) from None
    on_bytes(unsent)
    paths = json.dumps([file.path for file in layer.files])
    return {"mediaType": _LAYER_TYPE, "digest": digest, "size": size, "annotations": {_FILES: paths}}


def push_image(repository: Repository, manifest: Manifest, bases: Sequence[Base], layers: list[Json], tag: str) -> str:
    """Makes an image of the pushed layers on each base, and tags their index. Returns its digest."""
    annotations = annotations_of(manifest)
    if any(base.layers for base in bases):
        layers = [repository.push_bytes(_LAYER_TYPE, EMPTYING_LAYER), *layers]

    def push(base: Base) -> Json:
        config = base.platform | {
            "created": annotations[CREATED],
            "config": base.settings | {"Labels": annotations},
            "rootfs": {"type": "layers", "diff_ids": [*base.diff_ids, *(layer["digest"] for layer in layers)]},
        }
        image = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": repository.push_bytes(_CONFIG_TYPE, json.dumps(config).encode()),
            "layers": [*base.layers, *layers],
            "annotations": annotations | base.annotations,
        }
        return repository.push_manifest(image) | {"platform": base.platform}

    images = [push(base) for base in bases]
    index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": images, "annotations": annotations}
    return str(repository.push_manifest(index, tag)["digest"])


class PublishedImage:
    """Reads the artifact's layers, which every platform shares, and none of the base's."""

    def __init__(self, repository: Repository, image: Json) -> None:
        self._repository = repository
        # By path, the digest of the layer that holds the file.
        self.layers: dict[str, str] = {
            path: layer["digest"]
            for layer in image.get("layers", ())
            for path in json.loads(layer.get("annotations", {}).get(_FILES, "[]"))
        }

    def read_manifest(self) -> bytes:
        """Empty if its layer lacks it."""
        with suppress(tarfile.TarError):
            for path, _, contents in members(BytesIO(self._repository.blob(self.layers[MANIFEST_NAME]))):
                if path == MANIFEST_NAME:
                    return contents.read()
        return b""

    def layer_of(self, file: FileEntry) -> str:
        return self.layers.get(file.path, "")

    def fetch(self, wanted: Mapping[FileEntry, Path], on_bytes: Callable[[int], None]) -> set[FileEntry]:
        """Files of one layer. Returns those that arrived whole."""
        whole: set[FileEntry] = set()
        try:
            if digest := self.layer_of(next(iter(wanted))):
                with self._repository.oras.reading(self._repository.blob_fetch(digest)) as layer:
                    whole = unpack(layer, wanted, on_bytes)
        except BuildError as error:
            if error.reason is not Reason.SOURCE_CORRUPT:
                raise
        return whole
