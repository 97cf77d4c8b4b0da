"""The safetensors format's header. The library reads and writes whole tensors, and we need byte offsets to stream."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.system.files import LFS_POINTER

FLOAT_TYPES: dict[str, np.dtype[Any]] = {
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F32": np.dtype(np.float32),
}
STORED_TYPES: dict[str, np.dtype[Any]] = FLOAT_TYPES | {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F64": np.dtype(np.float64),
    "BOOL": np.dtype(np.bool_),
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}
# The format's own limit.
MAX_HEADER_BYTES = 100_000_000

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    # The format's name for the type, such as BF16.
    dtype: str
    shape: tuple[int, ...]
    # From the start of the file.
    offset: int
    size: int


def read_header(path: Path) -> dict[str, StoredTensor]:
    """The tensors of a source's file, once the header is known to describe exactly the bytes that follow it."""
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        opening = file.read(len(LFS_POINTER))
        if opening == LFS_POINTER:
            message = f"{path.name} is a Git LFS pointer, not weights."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Run `git lfs pull` in its folder.")
        length = int.from_bytes(opening[:_LENGTH_BYTES], "little")
        if length > MAX_HEADER_BYTES:
            raise damaged(path, f"is not a safetensors file: its header claims to be {length:,} bytes long")
        if _LENGTH_BYTES + length > file_size:
            raise damaged(path, f"is truncated: it ends inside its header, after {file_size:,} bytes")
        file.seek(_LENGTH_BYTES)
        text = file.read(length)
    end = _LENGTH_BYTES + length
    try:
        tensors = {
            name: _stored_tensor(path, name, entry, end)
            for name, entry in json.loads(text).items()
            if name != "__metadata__"
        }
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, f"has an unreadable header ({type(error).__name__}: {error})") from None
    for tensor in sorted(tensors.values(), key=lambda tensor: (tensor.offset, tensor.size)):
        if tensor.offset != end:
            raise damaged(path, "has a header whose tensors overlap or leave a gap")
        end += tensor.size
    if file_size != end:
        problem = "is truncated" if file_size < end else "is too long"
        raise damaged(path, f"{problem}: it has {file_size:,} bytes, and its header describes {end:,}")
    return tensors


def encode_header(
    tensors: Iterable[tuple[str, np.dtype[Any], tuple[int, ...]]], metadata: dict[str, str] | None = None, size: int = 0
) -> bytes:
    """The start of a file in which these tensors' bytes follow, in this order. It is padded to at least `size`."""
    codes = {dtype: code for code, dtype in STORED_TYPES.items()}
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    offset = 0
    for name, dtype, shape in tensors:
        end = offset + math.prod(shape) * dtype.itemsize
        entries[name] = {"dtype": codes[dtype], "shape": shape, "data_offsets": (offset, end)}
        offset = end
    text = json.dumps(entries, separators=(",", ":")).encode().ljust(size - _LENGTH_BYTES)
    # Readers map the file, so the data must be aligned.
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def damaged(path: Path, problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{path.name} {problem}.", "Copy or download the file again.")


def _stored_tensor(path: Path, name: str, entry: dict[str, Any], data_start: int) -> StoredTensor:
    dtype, shape, (start, end) = str(entry["dtype"]), tuple(entry["shape"]), entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, start, end)) or end < start:
        raise ValueError(f"{name} has a bad shape or offset")
    if dtype in STORED_TYPES and end - start != math.prod(shape) * STORED_TYPES[dtype].itemsize:
        raise ValueError(f"the size of {name} does not fit its shape")
    return StoredTensor(path, dtype, shape, data_start + start, end - start)
