"""Durable writes, stored records and digests."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from enginebuild_builder.system.threads import Workers

R = TypeVar("R", bound=BaseModel)

LFS_POINTER = b"version https://git-lfs"
_BLOCK_BYTES = 4 << 20


def read_record(model: type[R], path: Path) -> R | None:
    """None if the file is missing or damaged."""
    try:
        return model.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def write_atomically(path: Path, text: str, *, sync: bool = True, scratch: Path | None = None) -> None:
    """Readers see the old file or the new one, never a part. It is first written in `scratch`, or beside `path`."""
    private = (scratch or path.parent) / f".{path.name}.{secrets.token_hex(4)}.tmp"
    try:
        private.write_text(text, encoding="utf-8")
        if sync:
            fsync(private)
        private.replace(path)
    finally:
        private.unlink(missing_ok=True)
    if sync:
        fsync(path.parent)


def fsync(path: Path) -> None:
    """Syncs a file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return sha256_of_open(file)


def sha256_of_open(file: BinaryIO) -> str:
    """Each block is hashed while the next is read."""
    digest = hashlib.sha256()
    with Workers() as hasher:
        while block := file.read(_BLOCK_BYTES):
            hasher.submit(digest.update, block)
    return digest.hexdigest()


def files_under(folder: Path) -> list[str]:
    """Every file below a folder, by relative name, sorted."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def is_plain_name(name: str) -> bool:
    """Whether a relative name from elsewhere is safe to make a path of."""
    return not {"", ".", ".."} & set(name.split("/")) and "\0" not in name
