"""Fetches a published artifact into a folder, checking each file as it arrives."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.system.files import files_under, fsync, is_plain_name, sha256_of, write_atomically
from enginebuild_builder.system.incoming import CHUNK_BYTES
from enginebuild_builder.system.progress import ByteCounter, Show
from enginebuild_builder.system.threads import parallel_map
from enginebuild_builder.system.verify import NoManifestError, file_problem, parse_manifest
from enginebuild_builder.system.write_back import write_hashed
from enginebuild_builder.transport.oci import Repository

_SCRATCH = ".enginebuild-pull"
_OCI_URI = re.compile(r"oci://([A-Za-z0-9][-\w.:]*(?:/[-\w.]+)+)(:[-\w.]+|@sha256:[0-9a-f]{64})")


@dataclass(frozen=True)
class Remote:
    read_manifest: Callable[[], bytes]
    # Writes a file to a new path and syncs it, counting its bytes. Returns whether it is as the manifest says.
    fetch: Callable[[FileEntry, Path, Callable[[int], None]], bool]


def open_remote(uri: str, *, plain_http: bool) -> Remote:
    """Raises ValueError for a URI of no known form."""
    if match := _OCI_URI.fullmatch(uri):
        repository = Repository("URI", match[1], plain_http=plain_http)
        return Remote(partial(repository.read_manifest, match[2]), repository.fetch)
    if re.match(r"s3://[^/]", uri):
        from enginebuild_builder.transport.s3 import S3Folder

        bucket = S3Folder("URI", S3Source(uri=uri))
        return Remote(
            partial(bucket.read, MANIFEST_NAME),
            lambda file, path, on_bytes: bucket.download(file.path, file.size, path, on_bytes) == file.sha256,
        )
    if uri.startswith("file:///"):
        folder = Path(unquote(uri.removeprefix("file://")))
        return Remote((folder / MANIFEST_NAME).read_bytes, partial(_copy, folder))
    raise ValueError(
        f"{uri}: use s3://BUCKET/PREFIX, oci://REGISTRY/NAME:TAG, oci://REGISTRY/NAME@DIGEST or file:///DIR"
    )


def _copy(folder: Path, file: FileEntry, path: Path, on_bytes: Callable[[int], None]) -> bool:
    def blocks() -> Iterator[memoryview]:
        with (folder / file.path).open("rb") as source:
            while source.tell() <= file.size and (chunk := source.read(CHUNK_BYTES)):
                on_bytes(len(chunk))
                yield memoryview(chunk)

    return write_hashed(path, blocks(), file.size).replace(path=file.path) == file


def published_manifest(uri: str, plain_http: bool = False) -> Manifest:
    """Fetches none of the artifact's other files. Raises BuildError, or ValueError for a URI of no known form."""
    return _checked_manifest(open_remote(uri, plain_http=plain_http).read_manifest(), None)


def published_file(uri: str, name: str, plain_http: bool = False) -> bytes | None:
    """One small file, checked against the manifest, or None if the artifact has none of that name."""
    remote = open_remote(uri, plain_http=plain_http)
    files = {file.path: file for file in _checked_manifest(remote.read_manifest(), None).files}
    if name not in files:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        if not remote.fetch(files[name], path := Path(scratch, "file"), lambda _: None):
            raise _corrupt(f"{name} does not match the manifest")
        return path.read_bytes()


def pull(remote: Remote, folder: Path, show: Show, digest: str | None = None) -> Manifest:
    """Files that an earlier pull left whole are kept. manifest.json is written last."""
    data = remote.read_manifest()
    manifest = _checked_manifest(data, digest)
    folder.mkdir(parents=True, exist_ok=True)
    _require_ours(folder, manifest)
    missing = [file for file in manifest.files if file_problem(folder, file, sha256_of)]
    if missing:
        (folder / MANIFEST_NAME).unlink(missing_ok=True)
    scratch = folder / _SCRATCH
    scratch.mkdir(exist_ok=True)
    counter = ByteCounter(show, "pull", "Downloading", sum(file.size for file in missing))
    try:
        parts = [scratch / str(number) for number in range(len(missing))]
        parallel_map(partial(_fetch, remote, folder, counter), missing, parts)
        write_atomically(folder / MANIFEST_NAME, data.decode(), scratch=scratch)
    finally:
        shutil.rmtree(scratch)
    return manifest


def _checked_manifest(data: bytes, digest: str | None) -> Manifest:
    try:
        manifest = parse_manifest(data)
    except NoManifestError:
        raise _corrupt(f"{MANIFEST_NAME} is damaged, or from a later release") from None
    if digest and manifest.digest != digest:
        raise _corrupt(f"its digest is {manifest.digest}, not {digest}")
    for file in manifest.files:
        reserved = file.path == MANIFEST_NAME or file.path.startswith(_SCRATCH)
        if reserved or not is_plain_name(file.path) or not re.fullmatch(r"[0-9a-f]{64}", file.sha256):
            raise _corrupt(f"{MANIFEST_NAME} lists {file.path!r}, which is not a file inside the artifact")
    if manifest.lost_entries:
        raise _corrupt(f"{MANIFEST_NAME} no longer lists the files that it was written with")
    return manifest


def _require_ours(folder: Path, manifest: Manifest) -> None:
    """Nothing of the user's is overwritten, and no link can lead a write outside the folder."""
    ours = {MANIFEST_NAME, *(file.path for file in manifest.files)}
    others = [name for name in files_under(folder) if name not in ours and not name.startswith(f"{_SCRATCH}/")]
    others += [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink()]
    if others:
        message = f"{others[0]} in {folder} is not the artifact's."
        raise BuildError(Reason.INVALID_SPEC, "DIR", message, "Use an empty folder.")


def _fetch(remote: Remote, folder: Path, counter: ByteCounter, file: FileEntry, part: Path) -> None:
    part.unlink(missing_ok=True)  # A killed pull leaves its parts.
    if not remote.fetch(file, part, counter.add):
        raise _corrupt(f"{file.path} does not match the manifest")
    (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
    fsync(part.replace(folder / file.path).parent)


def _corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, "URI", f"{problem}.", "Publish the artifact again.")
