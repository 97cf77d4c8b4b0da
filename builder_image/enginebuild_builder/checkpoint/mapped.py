"""Stored tensors as views of their files, and a way to a device that leaves none of a file in the process's memory."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.header import STORED_TYPES, StoredTensor, damaged

# Pinned memory is slow to get, so tensors pass through pieces of this size, which PyTorch reuses.
PIECE_BYTES = 16 << 20
_THREADS = 8
# A smaller tensor is quicker to take from the mapping.
_LEAST_BYTES = 64 << 10


def map_tensors(stored: Mapping[str, StoredTensor]) -> dict[str, Tensor]:
    files, tensors = {path: _map_file(path) for path in {each.path for each in stored.values()}}, {}
    for name, each in stored.items():
        if each.dtype not in STORED_TYPES:
            raise damaged(each.path, f"holds {name} in the unknown type {each.dtype}")
        dtype, data = getattr(torch, STORED_TYPES[each.dtype].name), files[each.path][each.offset :][: each.size]
        tensors[name] = (data.clone() if each.offset % dtype.itemsize else data).view(dtype).view(each.shape)
    return tensors


def fetch(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Copies on the device. Views of a file are read from it by several threads, while the device computes."""
    if device.type != "cuda":
        return _fetch(tensors, device)
    with torch.cuda.stream(_stream(device)):
        copies = _fetch(tensors, device)
    for copy in copies:
        copy.record_stream(torch.cuda.default_stream(device))
    return copies


def _map_file(path: Path) -> Tensor:
    data = torch.from_file(str(path), shared=False, size=path.stat().st_size, dtype=torch.uint8)
    storage: Any = data.untyped_storage()
    storage.path = path
    return data


def _fetch(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    copies, pieces = [], []
    with ExitStack() as files:
        opened = cache(lambda path: files.enter_context(path.open("rb", buffering=0)))
        for tensor in tensors:
            path = getattr(tensor.untyped_storage(), "path", None)
            if path is None or tensor.nbytes < _LEAST_BYTES:
                copies.append(tensor.to(device, copy=tensor.is_cpu))
                continue
            # From its first value to its last, with whatever a slice leaves between them.
            length = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
            span = torch.empty(length, dtype=tensor.dtype, device=device)
            copies.append(span.as_strided(tensor.shape, tensor.stride()))
            start = tensor.storage_offset() * tensor.itemsize
            for number, piece in enumerate(span.view(torch.uint8).split(PIECE_BYTES)):
                pieces.append((opened(path), start + number * PIECE_BYTES, piece))
        list((_pool().map if device.type == "cuda" else map)(partial(_read, device), pieces))
    return copies


@torch.inference_mode()
def _read(device: torch.device, piece: tuple[Any, int, Tensor]) -> None:
    file, offset, target = piece
    buffer = torch.empty(PIECE_BYTES, dtype=torch.uint8, pin_memory=True)[: len(target)] if target.is_cuda else target
    if os.preadv(file.fileno(), [buffer.numpy().data], offset) != len(target):
        raise damaged(Path(file.name), "was truncated while it was being read")
    if target.is_cuda:
        with torch.cuda.stream(_stream(device)):
            target.copy_(buffer)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS)
