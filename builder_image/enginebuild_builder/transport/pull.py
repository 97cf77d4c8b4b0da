"""Fetches a published artifact into a folder, checking each file as it arrives."""

import re
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.files import files_under, fsync, is_plain_name, sha256_of, write_atomically
from enginebuild_builder.system.progress import ByteCounter, Show
from enginebuild_builder.system.threads import parallel_map
from enginebuild_builder.system.verify import NoManifestError, file_problem, parse_manifest
from enginebuild_builder.transport.remote import FIELD, Remote

_SCRATCH = ".enginebuild-pull"


def manifest_of(remote: Remote) -> Manifest:
    """Fetches none of the artifact's other files."""
    return _checked_manifest(remote.read_manifest(), remote.digest)


def small_file(remote: Remote, name: str) -> bytes | None:
    """Checked against the manifest. None if the artifact has none of that name."""
    files = {file.path: file for file in manifest_of(remote).files}
    if name not in files:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "file")
        if not remote.fetch({files[name]: path}, lambda _: None):
            raise _corrupt(f"{name} does not match the manifest")
        return path.read_bytes()


def pull(remote: Remote, folder: Path, show: Show, digest: str | None = None) -> Manifest:
    """Files that an earlier pull left whole are kept. manifest.json is written last."""
    data = remote.read_manifest()
    manifest = _checked_manifest(data, remote.digest, digest)
    folder.mkdir(parents=True, exist_ok=True)
    _require_ours(folder, manifest)
    missing = [file for file in manifest.files if file_problem(folder, file, sha256_of)]
    if missing:
        (folder / MANIFEST_NAME).unlink(missing_ok=True)
    scratch = folder / _SCRATCH
    scratch.mkdir(exist_ok=True)
    counter = ByteCounter(show, "pull", "Downloading", sum(file.size for file in missing))
    try:
        groups: dict[str, dict[FileEntry, Path]] = defaultdict(dict)
        for number, file in enumerate(missing):
            groups[remote.group_of(file)][file] = scratch / str(number)
        parallel_map(partial(_fetch, remote, folder, counter), groups.values())
        write_atomically(folder / MANIFEST_NAME, data.decode(), scratch=scratch)
    finally:
        shutil.rmtree(scratch)
    return manifest


def _checked_manifest(data: bytes, *digests: str | None) -> Manifest:
    try:
        manifest = parse_manifest(data)
    except NoManifestError:
        raise _corrupt(f"{MANIFEST_NAME} is damaged, or from a later release") from None
    for digest in digests:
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


def _fetch(remote: Remote, folder: Path, counter: ByteCounter, parts: dict[FileEntry, Path]) -> None:
    for part in parts.values():
        part.unlink(missing_ok=True)  # A killed pull leaves its parts.
    whole = remote.fetch(parts, counter.add)
    for file, part in parts.items():
        if file not in whole:
            raise _corrupt(f"{file.path} does not match the manifest")
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        fsync(part.replace(folder / file.path).parent)


def _corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, FIELD, f"{problem}.", "Publish the artifact again.")
