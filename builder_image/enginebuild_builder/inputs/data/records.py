"""What the readers of all formats share: names of columns, limits on size, and the error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# Each with where it is in the file, for messages.
Records = Iterator[tuple[str, Any]]

# Of a line, a record or a field: in characters, and in bytes for Parquet and Arrow. That is some 8 million tokens.
MAX_RECORD = 32 << 20


class DataError(Exception):
    """`fault` follows the file's name in a message."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(f"{fault}. {remedy}")
        self.fault, self.remedy = fault, remedy


def too_long(where: str) -> DataError:
    return DataError(f"has more than {MAX_RECORD >> 20} MiB at {where}, the limit for one row", "Split or shorten it")


def column_key(name: object) -> str:
    """The form in which column names are compared."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


@dataclass(frozen=True)
class Columns:
    """The top-level columns that rows are made of, by `column_key`."""

    # Any of these may hold the text.
    text: tuple[str, ...]
    others: tuple[str, ...] = ()
