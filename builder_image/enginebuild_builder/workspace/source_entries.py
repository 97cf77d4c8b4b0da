"""Which of a workspace's entries a build reads as a source, by its path or through links."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any


class SourceEntries:
    """Any claim may be the workspace, or a folder above it. So any two adjacent path parts may name an entry."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace.resolve()
        # Pruning asks again before each removal.
        self._known: dict[str, set[str]] = {}

    def of(self, spec: Any) -> Iterator[str]:
        if isinstance(spec, dict) and isinstance(volume := spec.get("volume"), dict):
            if (path := str(volume.get("path", ""))) not in self._known:
                places = (Path(path), *self._reached(self._workspace / path))
                self._known[path] = {"/".join(pair) for place in places for pair in pairwise(place.parts)}
            yield from self._known[path]
        elif isinstance(spec, dict | list):
            for part in spec.values() if isinstance(spec, dict) else spec:
                yield from self.of(part)

    def _reached(self, source: Path) -> Iterator[Path]:
        """The source, and each step of every link below it.

        Its plain subfolders do not count, or a model at the root of another claim would keep every entry.
        """
        seen, waiting = set(), [(source, True)]
        while waiting:
            path, counts = waiting.pop()
            with suppress(OSError, ValueError):
                path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
                if counts:
                    yield path
                if path in seen:
                    continue
                seen.add(path)
                if path.is_symlink():
                    waiting.append((path.parent / path.readlink(), True))
                elif path.is_relative_to(self._workspace):
                    with os.scandir(path) as below:
                        waiting += [(Path(each), False) for each in below if each.is_symlink() or each.is_dir()]
