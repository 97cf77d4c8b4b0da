"""An artifact in an OCI registry, through the `oras` program.

The Python SDK is not used because it reads a whole blob into memory.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.credentials import without_secrets
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.system.incoming import IncomingFile
from enginebuild_builder.system.machine import find_program
from enginebuild_builder.system.write_back import WriteBack, reserve
from enginebuild_builder.transport.certificates import ca_bundle
from enginebuild_builder.transport.oci_layers import TITLE, Layer, layers_of, split_files

ARTIFACT_TYPE = "application/vnd.enginebuild.artifact.v1"
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_THREADS = 4
_WATCH_SECONDS = 0.02
_MISMATCH = re.compile(r"mismatched digest|trailing data")
_BAD_LOGINS = re.compile(r"invalid config format|decode (auth field|config file)|unmarshal auth field")
_REFUSED = re.compile(r"unauthorized|denied|forbidden|credential|status code 40[13]", re.IGNORECASE)
_LASTING = re.compile(r"not found|invalid|certificate|HTTP response to HTTPS|status code 4(?!08|29)", re.IGNORECASE)

Descriptors = list[dict[str, object]]


class Repository:
    """Failures are BuildErrors with a source's reasons."""

    def __init__(self, field: str, name: str, *, plain_http: bool, docker_config: Path | None = None) -> None:
        """Without `docker_config`, oras uses the logins and credential helpers of Docker's own file."""
        self._field, self._name = field, name
        # Of the artifact whose manifest was read.
        self._parts: dict[str, list[str]] = {}
        self._flags = [f"--plain-http={str(plain_http).lower()}"]
        if docker_config:
            self._flags += ["--registry-config", str(docker_config)]
        if bundle := ca_bundle():
            self._flags += ["--ca-file", bundle]

    def push_files(self, folder: Path, files: Sequence[FileEntry], on_bytes: Callable[[int], None]) -> Descriptors:
        """oras skips a blob that the registry has."""

        def push(layer: Layer) -> dict[str, object]:
            sha256 = layer.sha256(folder)
            if layer.is_part:
                self._run(*self._blob_push(sha256, layer.size), "-", feed=layer.chunks(folder))
            else:
                self._run(*self._blob_push(sha256, layer.size), str(folder / layer.file.path))
            on_bytes(layer.size)
            return layer.descriptor(sha256)

        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(push, [layer for file in files for layer in layers_of(file)]))

    def tag(self, manifest: Manifest, layers: Descriptors, tag: str) -> str:
        """Makes an artifact of the pushed files. Returns its URI, by digest."""
        with tempfile.TemporaryDirectory() as scratch:
            config, index = Path(scratch, "config"), Path(scratch, "manifest")
            config.write_text("{}")
            self._run(*self._blob_push(sha256_of(config), 2), str(config))
            index.write_text(json.dumps(_oci_manifest(manifest, layers, sha256_of(config))))
            self._run("manifest", "push", f"{self._name}:{tag}", str(index))
            return f"oci://{self._name}@sha256:{sha256_of(index)}"

    def read_manifest(self, version: str) -> bytes:
        """The artifact's manifest.json. `version` is `:TAG` or `@DIGEST`."""
        index = json.loads(self._run("manifest", "fetch", self._name + version))
        titles = {layer.get("annotations", {}).get(TITLE): layer["digest"] for layer in index.get("layers", ())}
        if index.get("artifactType") != ARTIFACT_TYPE or MANIFEST_NAME not in titles:
            message = f"{self._name}{version} is not an enginebuild artifact."
            raise BuildError(Reason.SOURCE_CORRUPT, self._field, message)
        self._parts = split_files(index["layers"])
        return self._run(*self._blob_fetch(titles[MANIFEST_NAME]))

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
                self._run_into(output, self._blob_fetch(digest), watch)
        except BuildError as error:
            if error.reason is Reason.SOURCE_CORRUPT:
                return False
            raise
        return size == file.size

    def _blob_fetch(self, digest: str) -> list[str]:
        return ["blob", "fetch", "--output", "-", f"{self._name}@{digest}"]

    def _blob_push(self, sha256: str, size: int) -> list[str]:
        return ["blob", "push", "--size", str(size), f"{self._name}@sha256:{sha256}"]

    def _run(self, *words: str, feed: Iterable[bytes] = ()) -> bytes:
        with tempfile.TemporaryFile() as output:
            self._run_into(output, words, feed=feed)
            output.seek(0)
            return output.read()

    def _run_into(
        self,
        output: IO[bytes],
        words: Sequence[str],
        watch: Callable[[], None] = lambda: None,
        feed: Iterable[bytes] = (),
    ) -> None:
        """`feed` is its input. `watch` is called now and then, and when it has ended. If that raises, it is stopped."""
        if not (program := find_program("oras")):
            message = "an OCI registry needs `oras` on PATH."
            raise BuildError(Reason.SOURCE_NOT_FOUND, self._field, message, "Install it.")
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                [program, *words, *self._flags], stdin=subprocess.PIPE, stdout=output, stderr=errors
            ) as process,
        ):
            try:
                assert process.stdin
                # oras reads nothing if the registry has the blob, or refuses it.
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.writelines(feed)
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_WATCH_SECONDS)
                    watch()
            finally:
                process.kill()
            if process.returncode:
                errors.seek(0)
                raise self._explain(errors.read().decode(errors="replace"))

    def _explain(self, output: str) -> BuildError:
        if _BAD_LOGINS.search(output):  # oras quotes what it could not read.
            message = "the file of logins is not a valid .dockerconfigjson."
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self._field, message, "Create the Secret again.")
        # An upload's address is long, and its query may be signed.
        cause = re.sub(r'"https?://[^"]*"', "", " ".join(without_secrets(output).split()))[:400].rstrip(".")
        if _MISMATCH.search(cause):
            return BuildError(Reason.SOURCE_CORRUPT, self._field, f"{self._name}: {cause}.")
        if _REFUSED.search(cause):
            message = f"{self._name}: {cause}."
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self._field, message, "Check the credentials.")
        message = f"{self._name}: {cause}."
        remedy = "Check the name, and the proxy and CA settings."
        return BuildError(Reason.SOURCE_NOT_FOUND, self._field, message, remedy, retryable=not _LASTING.search(cause))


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
