"""Writes safetensors files from blocks, so that no tensor need be whole in memory."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.header import encode_header
from enginebuild_builder.system.files import fsync
from enginebuild_builder.system.write_back import WriteBack, write_hashed

if TYPE_CHECKING:
    from torch import Tensor

# Of a header's entry, with the longest name that a rank file has.
_ENTRY_BYTES = 200
_WIDEST_TYPE_BYTES = 4


class PendingTensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # Contiguous arrays, made only as they are written.
    blocks: Iterable[NDArray[Any]]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def data(self) -> Iterator[memoryview]:
        return (block.reshape(-1).view(np.uint8).data for block in self.blocks)


def from_torch(tensors: Mapping[str, "Tensor"]) -> Iterator[PendingTensor]:
    import torch

    for name, tensor in tensors.items():
        data = tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
        yield PendingTensor(name, np.dtype(str(tensor.dtype).removeprefix("torch.")), tuple(tensor.shape), [data])


def write_tensors(
    path: Path,
    tensors: Iterable[PendingTensor],
    metadata: dict[str, str] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> FileEntry:
    """Hashes the file as it is written. `progress` is told the bytes done and in all, after each tensor."""
    ordered = _widest_first(tensors)
    header, ends = encode_header((each[:3] for each in ordered), metadata), [*accumulate(each.size for each in ordered)]

    def blocks() -> Iterator[memoryview]:
        yield memoryview(header)
        for tensor, end in zip(ordered, ends, strict=True):
            yield from tensor.data()
            progress(end, ends[-1])

    return write_hashed(path, blocks(), len(header) + sum(ends[-1:]))


def write_in_parallel(path: Path, tensors: Iterable[PendingTensor], threads: int) -> None:
    """For tensors that take longer to make than to write."""
    ordered = _widest_first(tensors)
    start = path.write_bytes(encode_header(each[:3] for each in ordered))

    def write(tensor: PendingTensor, offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(offset)
            file.writelines(tensor.data())

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, ordered, accumulate((each.size for each in ordered), initial=start)))
    fsync(path)


class GrowingFile:
    """For tensors that are not known at the start. The header is written last, into room that was left for it."""

    def __init__(self, path: Path, most_tensors: int, state: Any = None) -> None:
        """Goes on from an earlier `state`, if there is one."""
        self._room = most_tensors * _ENTRY_BYTES
        end, entries, odd = state or (self._room, [], [])
        self._file = path.open("r+b" if state else "wb")
        self._file.truncate(self._file.seek(end))
        self._write_back = WriteBack(self._file.fileno())
        self._entries = [(name, np.dtype(dtype), shape) for name, dtype, shape in entries]
        # Those that would leave later tensors misaligned.
        self._odd = [
            PendingTensor(name, np.dtype(dtype), shape, [np.array(data, np.uint8)]) for name, dtype, shape, data in odd
        ]

    def state(self) -> object:
        """In plain values, once all that was added is on disk."""
        self._file.flush()
        os.fsync(self._file.fileno())
        entries = [(name, dtype.name, shape) for name, dtype, shape in self._entries]
        odd = [(each.name, each.dtype.name, each.shape, list(b"".join(each.data()))) for each in self._odd]
        return self._file.tell(), entries, odd

    def add(self, tensors: Iterable[PendingTensor]) -> None:
        for tensor in tensors:
            (self._odd.append if tensor.size % _WIDEST_TYPE_BYTES else self._write)(tensor)

    def close(self) -> None:
        with self._file as file, closing(self._write_back):
            for tensor in _widest_first(self._odd):
                self._write(tensor)
            header = encode_header(self._entries, size=self._room)
            assert len(header) == self._room, "the header fits its room"
            file.seek(0)
            file.write(header)
            file.flush()
            os.fsync(file.fileno())

    def _write(self, tensor: PendingTensor) -> None:
        self._entries.append(tensor[:3])
        self._file.writelines(tensor.data())
        self._write_back.up_to(self._file.tell())


def _widest_first(tensors: Iterable[PendingTensor]) -> list[PendingTensor]:
    """In this order each tensor is aligned to its type, which readers that map the file need."""
    return sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize)
