"""What prepare needs from any source of files."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason

MAX_JSON_BYTES = 64 << 20


class OpenSource(ABC):
    """A source at one revision. Only `fetch` may download large files."""

    # The path of the spec field that names the source.
    field: str
    revision: str | None = None
    downloaded_bytes = 0
    # Its files can be read without `fetch`.
    in_place = False
    # For each name, a text that changes whenever the file does. Taken on opening, and so before any file is read.
    versions: Mapping[str, str]

    @abstractmethod
    def names(self) -> Collection[str]:
        """The files at its top level, and for a data set or a model those below."""

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def read(self, name: str) -> bytes:
        """A small file, without storing it."""

    @abstractmethod
    def folder(self, names: Sequence[str]) -> Path:
        """Where `fetch` puts these files."""

    @abstractmethod
    def digests(self, names: Sequence[str]) -> dict[str, str]:
        """Each file's SHA-256."""

    @abstractmethod
    def fetch(self, names: Sequence[str]) -> None: ...

    @cached_property
    def parsed(self) -> set[tuple[str, str]]:
        """The name and SHA-256 of each file as `read_json` saw it."""
        return set()

    def sample_names(self) -> str:
        return ", ".join(sorted(self.names())[:8]) or "no files"

    def read_json(self, name: str) -> dict[str, Any]:
        if not isinstance(value := self.read_any_json(name), dict):
            raise self._unparsed(name, "it is not a JSON object")
        return value

    def read_any_json(self, name: str) -> Any:
        if name not in self.names():
            message = f"there is no {name}. The source holds {self.sample_names()}."
            raise BuildError(Reason.SOURCE_NOT_FOUND, self.field, message)
        try:
            if self.size(name) > MAX_JSON_BYTES:
                raise ValueError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
            data = self.read(name)
            self.parsed.add((name, hashlib.sha256(data).hexdigest()))
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            raise self._unparsed(name, str(error)) from None

    def _unparsed(self, name: str, problem: str) -> BuildError:
        return BuildError(Reason.SOURCE_CORRUPT, self.field, f"cannot read {name}: {problem}.", "Replace it.")
