"""An artifact's files as the tar layers of an image. The same files always give the same bytes."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.system.incoming import CHUNK_BYTES
from enginebuild_builder.system.threads import Workers
from enginebuild_builder.system.verify import DamagedError, digest_problem
from enginebuild_builder.system.write_back import write_hashed

MODELS = "models"
# In a layer, a name that starts so deletes something in the layers below.
WHITEOUT = ".wh."
# Runtimes stack about 125 layers. This leaves room for a base's.
MAX_LAYERS = 100
# Files share a layer up to this size, or a larger one where MAX_LAYERS demands it.
SHARED_LAYER_BYTES = 64 << 20
_END = bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, size: int | None) -> bytes:
    """Without a size, a folder's. The owner is root and the time is zero."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = (tarfile.DIRTYPE, 0o755) if size is None else (tarfile.REGTYPE, 0o644)
    entry.size = size or 0
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8")


# Hides whatever a base has under /models.
EMPTYING_LAYER = _header(MODELS, None) + _header(f"{MODELS}/{WHITEOUT}.wh..opq", 0) + _END


@dataclass(frozen=True)
class TarLayer:
    """It is never stored: its bytes are made from the files each time that they are needed."""

    files: Sequence[FileEntry]

    def chunks(self, folder: Path, on_data: Callable[[FileEntry, bytes], None]) -> Iterator[bytes]:
        """`on_data` sees those that are a file's contents."""
        folders = {parent for file in self.files for parent in PurePosixPath(MODELS, file.path).parents[:-1]}
        yield from (_header(str(name), None) for name in sorted(folders))
        for file in self.files:
            yield _header(f"{MODELS}/{file.path}", file.size)
            with (folder / file.path).open("rb") as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    on_data(file, chunk)
                    yield chunk
            yield bytes(-file.size % tarfile.BLOCKSIZE)
        yield _END

    def checked_digest(self, folder: Path, on_chunk: Callable[[], None]) -> tuple[str, int]:
        """Its digest and size. The same read checks each file, so no layer of that digest can hold a damaged one."""
        whole, size, each = hashlib.sha256(), 0, {file.path: hashlib.sha256() for file in self.files}
        with Workers() as hasher:
            for chunk in self.chunks(folder, lambda file, data: hasher.submit(each[file.path].update, data)):
                whole.update(chunk)
                size += len(chunk)
                on_chunk()
        for file in self.files:
            if problem := digest_problem(file, each[file.path].hexdigest()):
                raise DamagedError(problem)
        return f"sha256:{whole.hexdigest()}", size


def packed(files: Iterable[FileEntry]) -> list[TarLayer]:
    """The smallest files come first, so that a config is read without the weights that may share its layer."""
    ordered, limit = sorted(files, key=lambda file: (file.size, file.path)), SHARED_LAYER_BYTES
    while len(groups := _grouped(ordered, limit)) > MAX_LAYERS:
        limit += limit // 16 + 1
    return [TarLayer(group) for group in groups]


def _grouped(files: Sequence[FileEntry], limit: int) -> list[list[FileEntry]]:
    groups: list[list[FileEntry]] = []
    room = -1
    for file in files:
        if file.size > room:
            groups.append([])
            room = limit
        groups[-1].append(file)
        room -= file.size
    return groups


def members(layer: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Each plain file under /models: its path there, size and contents. Raises TarError for a damaged layer.

    A layer may be compressed, as some tools do when they copy an image.
    """
    with tarfile.open(fileobj=layer, mode="r|*", bufsize=CHUNK_BYTES, encoding="utf-8") as archive:
        for entry in archive:
            top, _, path = entry.name.partition("/")
            if top == MODELS and entry.isreg() and (contents := archive.extractfile(entry)):
                yield path, entry.size, contents


def unpack(layer: IO[bytes], wanted: Mapping[FileEntry, Path], on_bytes: Callable[[int], None]) -> set[FileEntry]:
    """Writes the wanted files, and returns those that arrived whole. No name in the layer becomes a path."""

    def blocks(contents: IO[bytes]) -> Iterator[memoryview]:
        while chunk := contents.read(CHUNK_BYTES):
            on_bytes(len(chunk))
            yield memoryview(chunk)

    left, whole = {file.path: file for file in wanted}, set()
    with suppress(tarfile.TarError):
        for path, size, contents in members(layer):
            file = left.pop(path, None)
            if file and size == file.size and write_hashed(wanted[file], blocks(contents), size).sha256 == file.sha256:
                whole.add(file)
            if not left:
                break
    return whole
