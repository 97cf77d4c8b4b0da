"""Draws from a stream of rows by hash, so that neither the file's order nor the version of Python matters."""

import hashlib
from bisect import insort

from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.inputs.data.shorten import shortened


class Draw:
    """The first `count` rows of a shuffle. It holds no others, and only the start of each."""

    def __init__(self, salt: str, count: int, tokens: int) -> None:
        self._salt, self._count, self._tokens = salt, count, tokens
        self._first: list[tuple[bytes, bytes, Row]] = []

    def offer(self, identity: bytes, row: Row) -> None:
        rank = hashlib.sha256(f"{self._salt}\n{row.text}".encode()).digest()
        if len(self._first) < self._count or rank < self._first[-1][0]:
            insort(self._first, (rank, identity, shortened(row, self._tokens)), key=lambda each: each[0])
            del self._first[self._count :]

    def rows(self) -> list[tuple[bytes, Row]]:
        """Each with the identity that it was offered under."""
        return [(identity, row) for _, identity, row in self._first]
