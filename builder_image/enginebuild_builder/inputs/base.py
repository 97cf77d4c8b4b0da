"""One of a build's inputs, between opening its source and having its files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from enginebuild_api.job import Fetched
from enginebuild_api.keys import files_digest
from enginebuild_builder.sources.base import OpenSource


class Input(Protocol):
    def describe(self) -> Fetched:
        """Where it will be and what its digest is, without downloading weights."""

    def fetch(self) -> None:
        """Called only when a stage will read it. Raises unless the files are then there and sound."""


@dataclass(frozen=True)
class SourceFiles:
    source: OpenSource
    # Deferred, so that preflight has its say before a source is found wanting.
    choose: Callable[[OpenSource], list[str]]
    # Raises a BuildError for a folder that a stage could not use. It should be quick.
    check: Callable[[Path], None]

    def describe(self) -> Fetched:
        names = self.choose(self.source)
        folder = self.source.folder(names)
        if self.source.in_place:  # Before hashing, which is not quick.
            self.check(folder)
        return Fetched(folder=str(folder), files=names, digest=files_digest(self.source.digests(names)))

    def fetch(self) -> None:
        if not self.source.in_place:
            names = self.choose(self.source)
            self.source.fetch(names)
            self.check(self.source.folder(names))
