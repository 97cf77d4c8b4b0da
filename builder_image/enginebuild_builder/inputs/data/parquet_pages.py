"""The sizes of a Parquet column's pages, from their headers. pyarrow decompresses a page whole, whatever it holds."""

from collections.abc import Iterator
from typing import Any, BinaryIO

# Types in Thrift's compact protocol. A boolean's value is its type.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12
# Fields of PageHeader.
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE = 2, 3


def page_sizes(file: BinaryIO, chunk: Any) -> Iterator[int]:
    """Uncompressed, for a column chunk's metadata. Raises OSError for a damaged header."""
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
    file.seek(start)
    while file.tell() < start + chunk.total_compressed_size:
        header = _integers(file)
        if min(header.get(_UNCOMPRESSED_SIZE, -1), header.get(_COMPRESSED_SIZE, -1)) < 0:
            raise OSError("a page's header is damaged")
        yield header[_UNCOMPRESSED_SIZE]
        file.seek(header[_COMPRESSED_SIZE], 1)


def _integers(file: BinaryIO) -> dict[int, int]:
    """Reads a struct, and returns its own integer fields by id."""
    found, field = {}, 0
    while head := _byte(file):
        field, kind = field + (head >> 4) if head >> 4 else _signed(file), head & 15
        if kind in _INTEGERS:
            found[field] = _signed(file)
        elif kind == _BINARY:
            file.seek(_unsigned(file), 1)
        elif kind == _STRUCT:
            _integers(file)
        elif kind not in _BOOLEANS:
            raise OSError("a page's header is damaged")
    return found


def _signed(file: BinaryIO) -> int:
    value = _unsigned(file)
    return (value >> 1) ^ -(value & 1)


def _unsigned(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = _byte(file)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise OSError("a page's header is damaged")


def _byte(file: BinaryIO) -> int:
    if not (data := file.read(1)):
        raise OSError("it ends in a page's header")
    return data[0]
