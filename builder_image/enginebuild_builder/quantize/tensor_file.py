"""Writes PyTorch tensors as safetensors files."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.header import encode_header
from enginebuild_builder.system.hashed_file import write_hashed
from enginebuild_builder.system.write_back import WriteBack

# Of a header's entry, with the longest name that a rank file has.
_ENTRY_BYTES = 200
_WIDEST_TYPE_BYTES = 4


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> FileEntry:
    ordered = _widest_first(tensors)
    header = encode_header(_entries(ordered), metadata={"format": "pt"})
    blocks = [memoryview(header), *map(_bytes, ordered.values())]
    return write_hashed(path, blocks, sum(block.nbytes for block in blocks))


class GrowingFile:
    """For a file that is too large to gather first. Its header is written last, into room that was left for it."""

    def __init__(self, path: Path, most_tensors: int) -> None:
        self._room = most_tensors * _ENTRY_BYTES
        self._file = path.open("wb")
        self._file.seek(self._room)
        self._write_back = WriteBack(self._file.fileno())
        self._entries: list[tuple[str, np.dtype[Any], tuple[int, ...]]] = []
        # Those that would leave later tensors misaligned.
        self._odd: dict[str, Tensor] = {}

    def add(self, tensors: Mapping[str, Tensor]) -> None:
        self._odd |= {name: tensor for name, tensor in tensors.items() if tensor.nbytes % _WIDEST_TYPE_BYTES}
        self._write({name: tensor for name, tensor in tensors.items() if name not in self._odd})

    def close(self) -> None:
        with self._file as file, closing(self._write_back):
            self._write(_widest_first(self._odd))
            header = encode_header(self._entries, size=self._room)
            assert len(header) == self._room, "the header fits its room"
            file.seek(0)
            file.write(header)
            file.flush()
            os.fsync(file.fileno())

    def _write(self, tensors: Mapping[str, Tensor]) -> None:
        self._entries += _entries(tensors)
        for tensor in tensors.values():
            self._file.write(_bytes(tensor))
            self._write_back.up_to(self._file.tell())


def _widest_first(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In this order each tensor is aligned to its type, which readers that map the file need."""
    return dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))


def _entries(tensors: Mapping[str, Tensor]) -> Iterable[tuple[str, np.dtype[Any], tuple[int, ...]]]:
    return [
        (name, np.dtype(str(each.dtype).removeprefix("torch.")), tuple(each.shape)) for name, each in tensors.items()
    ]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data
