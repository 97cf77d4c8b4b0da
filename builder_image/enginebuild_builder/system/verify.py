"""Checks an artifact's files against its manifest."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_builder.system.files import files_under, sha256_of
from enginebuild_builder.system.threads import parallel_map


class NoManifestError(Exception):
    pass


class DamagedError(Exception):
    """A file is not as the manifest says. The text is one of `find_problems`."""


def read_manifest(folder: Path) -> Manifest:
    try:
        return parse_manifest((folder / MANIFEST_NAME).read_bytes())
    except FileNotFoundError:
        raise NoManifestError(f"{MANIFEST_NAME}: missing, so this is not a complete artifact") from None


def parse_manifest(data: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise NoManifestError(f"{MANIFEST_NAME}: damaged, or from a later release ({where}: {first['msg']})") from None


def find_problems(folder: Path, manifest: Manifest, digest_of: Callable[[Path], str] | None = sha256_of) -> list[str]:
    """Without `digest_of`, only names and sizes are compared."""
    present = set(files_under(folder)) - {MANIFEST_NAME}

    def problem(file: FileEntry) -> str | None:
        # Going by the folder's own listing, no name in a manifest can lead outside it.
        return file_problem(folder, file, digest_of) if file.path in present else f"{file.path}: missing"

    problems = [text for text in parallel_map(problem, manifest.files) if text]
    if manifest.lost_entries:
        problems.append(f"{MANIFEST_NAME}: it no longer lists the files that it was written with")
    unlisted = sorted(present - {file.path for file in manifest.files})
    return problems + [f"{name}: not in the manifest" for name in unlisted]


def file_problem(folder: Path, file: FileEntry, digest_of: Callable[[Path], str] | None) -> str | None:
    if not (path := folder / file.path).is_file():
        return f"{file.path}: missing"
    if (size := path.stat().st_size) != file.size:
        return f"{file.path}: {size} bytes, where the manifest says {file.size}"
    return digest_problem(file, digest_of(path)) if digest_of else None


def digest_problem(file: FileEntry, sha256: str) -> str | None:
    return None if sha256 == file.sha256 else f"{file.path}: its SHA-256 is not the manifest's"
