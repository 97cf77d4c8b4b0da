"""Files on a mounted volume. They are read where they are, never copied."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec.sources import VolumeSource
from enginebuild_builder.inputs.sources.base import OpenSource
from enginebuild_builder.system.files import files_under
from enginebuild_builder.system.progress import ByteCounter, Show
from enginebuild_builder.system.stamps import Stamp
from enginebuild_builder.workspace.digests import Digests

# A folder beside a model with more files than this is left out of the artifact, and is listed no further.
MAX_FOLDER_FILES = 1000


class VolumeFiles(OpenSource):
    in_place = True

    def __init__(
        self, field: str, source: VolumeSource, mount: str, digests: Digests, show: Show, nested: bool
    ) -> None:
        self.field, self._claim, self._digests, self._show = field, source.claim_name, digests, show
        self._root = Path(mount).resolve()
        given = self._root / source.path
        try:
            self._is_file = self._inside(given).is_file()
            if self._is_file:
                self._folder, self._names = self._inside(given.parent), {given.name}
            else:
                self._folder = self._inside(given)
                self._names = {path.name for path in self._folder.iterdir() if not path.is_dir()}
                self._names |= set(files_under(self._folder) if nested else ())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            message = f"the volume {self._claim} has nothing at {source.path!r}."
            remedy = "Give the path from the volume's root."
            raise BuildError(Reason.SOURCE_NOT_FOUND, f"{field}.path", message, remedy) from None
        except PermissionError:
            raise self._unreadable(source.path) from None
        self.versions = {name: self._version(name) for name in self._names}

    def list_beside_model(self, workspace: Path) -> None:
        """Adds the files in subfolders, except for the workspace's."""

        def is_workspace(folder: Path) -> bool:
            return workspace.exists() and folder.samefile(workspace)

        def below(path: Path, seen: set[Path]) -> Iterator[str]:
            """What cannot be entered counts as a file, which then cannot be read."""
            try:
                target = self._inside(path)
                if target in seen or is_workspace(target):
                    return
                entries = sorted(islice(path.iterdir(), MAX_FOLDER_FILES + 1))
                seen.add(target)
            except (BuildError, OSError):
                yield path.relative_to(self._folder).as_posix()
                return
            for entry in entries:
                yield from below(entry, seen)

        if not self._is_file and not is_workspace(self._folder):
            for folder in filter(Path.is_dir, self._folder.iterdir()):
                self._names.update(islice(below(folder, {self._folder, *self._folder.parents}), MAX_FOLDER_FILES + 1))
            self.versions = {name: self._version(name) for name in self._names}

    def names(self) -> Collection[str]:
        return self._names

    def size(self, name: str) -> int:
        return self._file(name).stat().st_size

    def read(self, name: str) -> bytes:
        return self._file(name).read_bytes()

    def folder(self, names: Sequence[str]) -> Path:
        for name in names:
            self._file(name)
        return self._folder

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        counter = ByteCounter(self._show, "prepare", "Hashing the source", sum(map(self.size, names)))
        counter.add(0)
        return self._digests.of_all(self._folder, names, counter.add)

    def fetch(self, names: Sequence[str]) -> None:
        """They are already here."""

    def _version(self, name: str) -> str:
        try:
            return "-".join(map(str, Stamp.of((self._folder / name).stat())))
        except OSError:  # Whoever reads it says why it cannot be read.
            return ""

    def _file(self, name: str) -> Path:
        path = self._inside(self._folder / name)
        if not path.is_file():
            raise BuildError(Reason.SOURCE_NOT_FOUND, self.field, f"{name} is missing, or is a link to nothing.")
        if not os.access(path, os.R_OK):
            raise self._unreadable(name)
        return path

    def _inside(self, path: Path) -> Path:
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(self._root):
            raise BuildError(
                Reason.SOURCE_ACCESS_DENIED,
                self.field,
                f"{path.name} is a link that leaves the volume {self._claim}.",
                "Copy the files in, or for a Hugging Face cache use the whole cache as the volume and the snapshot's "
                "folder as the path.",
            )
        return target

    def _unreadable(self, name: str) -> BuildError:
        message = f"user {os.getuid()} may not read {name} on the volume {self._claim}."
        return BuildError(Reason.SOURCE_ACCESS_DENIED, self.field, message, "Change its mode.")
