"""One of a build's inputs, between opening its source and having its files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import Fetched
from enginebuild_builder.inputs.loaded import is_loaded
from enginebuild_builder.inputs.sources.base import OpenSource
from enginebuild_builder.workspace.unchanged import changed, sought_among


class Input(Protocol):
    def downloads_to_describe(self) -> bool:
        """Whether its digest is known only after a download that has yet to begin."""

    def describe(self) -> Fetched:
        """Where it will be and what its digest is, without downloading weights if the source states their digests."""

    def fetch(self) -> None:
        """Called only when a stage will read it. Raises unless the files are then there and sound."""


@dataclass(frozen=True)
class SourceFiles:
    source: OpenSource
    # Deferred, so that preflight's errors come before those about missing files.
    choose: Callable[[OpenSource], list[str]]
    # Raises a BuildError for a folder that a stage could not use. It should be quick.
    check: Callable[[Path], object]

    def downloads_to_describe(self) -> bool:
        # Only a revision of the Hub comes with its files' digests.
        return not (
            self.source.in_place or self.source.revision or self.source.folder(self.choose(self.source)).exists()
        )

    def describe(self) -> Fetched:
        names = self.choose(self.source)
        folder = self.source.folder(names)
        if self.source.in_place:  # Before hashing, which is not quick.
            self.check(folder)
        digests = self.source.digests(names)
        # The job's shape comes from the configs as they were parsed, and its key from them as they were hashed.
        if any(digests.get(name, digest) != digest for name, digest in self.source.parsed):
            raise changed(self.source.field)
        # One file alone is read by its own name, and may lie among other models.
        sought = sought_among(self.source.names()) if self.source.in_place and len(names) > 1 else None
        loaded = files_digest({name: digest for name, digest in digests.items() if is_loaded(name)})
        return Fetched(
            folder=str(folder), files=names, digest=files_digest(digests), loaded_digest=loaded, sought=sought
        )

    def fetch(self) -> None:
        if not self.source.in_place:
            names = self.choose(self.source)
            self.source.fetch(names)
            self.check(self.source.folder(names))
