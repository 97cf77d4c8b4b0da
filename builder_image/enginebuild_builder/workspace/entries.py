"""Tells the workspace's entries from users' own folders, and finds those that a build reads as a source."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from enginebuild_api.protocol import workspace as folders
from enginebuild_api.protocol.job import JOB_NAME
from enginebuild_api.protocol.report import Report
from enginebuild_builder.system.files import read_record
from enginebuild_builder.system.verify import NoManifestError, read_manifest
from enginebuild_builder.workspace.locks import FOLDER_LOCK, lock_file
from enginebuild_builder.workspace.run_folder import REPORT_NAME
from enginebuild_builder.workspace.users import UntracedRun

# A key, or the temporary file of a write to it that was killed.
_KEY = re.compile(r"[0-9a-f]{32}|\.[0-9a-f]{32}\.[0-9a-f]{8}\.tmp")


def is_ours(path: Path) -> bool:
    """A name is not enough, since other tools too name folders by 32 hexadecimal digits."""
    folder, name = path.parent.name, path.name
    if path.is_symlink() or (folder != folders.RUNS and not _KEY.fullmatch(name)):
        return False
    if folder in (folders.REFERENCES, folders.TIMING_CACHES):
        return path.is_file()
    if not path.is_dir():
        return False
    try:
        if folder == folders.SOURCES:
            return (path / FOLDER_LOCK).exists()
        # A key or a run is locked before its folder is made, and the lock's file stays.
        if lock_file(path.parent.parent, name).exists():
            return True
        if folder == folders.RUNS:
            return _is_run(path)
        if folder == folders.ARTIFACTS:
            return read_manifest(path).resolved.key == name
    except (NoManifestError, PermissionError):
        return False
    return any(path.glob("*.done.json"))


def _is_run(path: Path) -> bool:
    if report := read_record(Report, path / REPORT_NAME):
        return report.run_id == path.name
    job = read_record(UntracedRun, path / JOB_NAME)
    return job is not None and "key" in job.resolved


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
