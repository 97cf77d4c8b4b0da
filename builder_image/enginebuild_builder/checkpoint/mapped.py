"""Stored tensors as views of their files, and a way to a device that leaves none of a file in the process's memory."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.header import STORED_TYPES, StoredTensor, damaged
from enginebuild_builder.system.groups import in_groups

# Pinned memory is slow to get, so tensors pass through pieces of this size, which PyTorch reuses.
PIECE_BYTES = 16 << 20
_THREADS = 8
# A smaller tensor is quicker to take from the mapping.
_LEAST_BYTES = 64 << 10
# Kernels want their operands aligned.
_ALIGNMENT = 256


class _Span(NamedTuple):
    """Bytes of a file."""

    path: Path
    offset: int
    size: int

    @property
    def room(self) -> int:
        return -(-self.size // _ALIGNMENT) * _ALIGNMENT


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
    # A new thread would open the first GPU too.
    torch.cuda.set_device(device)
    with torch.cuda.stream(_stream(device)):
        copies = _fetch(tensors, device)
    for copy in copies:
        copy.record_stream(torch.cuda.default_stream(device))
    return copies


def fetched_bytes(tensor: Tensor) -> int:
    """What its copy takes. That of a file's columns has all that lies between them too."""
    is_read = hasattr(tensor.untyped_storage(), "path") and tensor.nbytes >= _LEAST_BYTES
    return _span(tensor).room if is_read else tensor.nbytes


def _map_file(path: Path) -> Tensor:
    data = torch.from_file(str(path), shared=False, size=path.stat().st_size, dtype=torch.uint8)
    storage: Any = data.untyped_storage()
    storage.path = path
    return data


def _fetch(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Experts are thousands of small tensors, so they share allocations and copies."""
    copies, alike, in_files = dict[int, Tensor](), dict[object, list[int]](), list[int]()
    for number, tensor in enumerate(tensors):
        if not hasattr(tensor.untyped_storage(), "path"):
            copies[number] = tensor.to(device, copy=tensor.is_cpu)
        elif tensor.nbytes < _LEAST_BYTES:
            alike.setdefault((tensor.dtype, tensor.shape), []).append(number)
        else:
            in_files.append(number)
    for numbers in alike.values():
        copies.update(zip(numbers, torch.stack([tensors[number] for number in numbers]).to(device), strict=True))
    spans = {number: _span(tensors[number]) for number in in_files}
    pieces: list[tuple[Tensor, list[_Span]]] = []
    for numbers in in_groups(spans, lambda number: spans[number].room, PIECE_BYTES):
        *starts, size = accumulate((spans[number].room for number in numbers), initial=0)
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        typed = {dtype: memory.view(dtype) for dtype in {tensors[number].dtype for number in numbers}}
        for number, start in zip(numbers, starts, strict=True):
            tensor = tensors[number]
            copies[number] = typed[tensor.dtype].as_strided(tensor.shape, tensor.stride(), start // tensor.itemsize)
        if len(numbers) > 1:
            pieces.append((memory, [spans[number] for number in numbers]))
            continue
        path, offset, size = spans[numbers[0]]
        for index, part in enumerate(memory[:size].split(PIECE_BYTES)):
            pieces.append((part, [_Span(path, offset + index * PIECE_BYTES, len(part))]))
    with ExitStack() as stack:
        files = {path: stack.enter_context(path.open("rb")).fileno() for path in {each.path for each in spans.values()}}
        list((_pool(device).map if device.type == "cuda" else map)(lambda piece: _read(files, *piece), pieces))
    return [copies[number] for number in range(len(tensors))]


def _span(tensor: Tensor) -> _Span:
    """From its first value to its last, with whatever a slice leaves between them."""
    length = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    storage: Any = tensor.untyped_storage()
    return _Span(storage.path, int(tensor.storage_offset()) * tensor.itemsize, length * tensor.itemsize)


@torch.inference_mode()
def _read(files: Mapping[Path, int], target: Tensor, spans: Sequence[_Span]) -> None:
    buffer = torch.empty(PIECE_BYTES, dtype=torch.uint8, pin_memory=True)[: len(target)] if target.is_cuda else target
    unread = buffer.numpy().data
    for span in spans:
        if os.preadv(files[span.path], [unread[: span.size]], span.offset) != span.size:
            raise damaged(span.path, "was truncated while it was being read")
        unread = unread[span.room :]
    if target.is_cuda:
        with torch.cuda.stream(_stream(target.device)):
            target.copy_(buffer)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _pool(device: torch.device) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, initializer=torch.cuda.set_device, initargs=(device,))
