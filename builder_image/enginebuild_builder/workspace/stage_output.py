"""The files that a stage has written, and the record that lets a later attempt skip the stage."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.job import StageResult
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry
from enginebuild_builder.system.files import files_under, fsync, read_record, write_atomically
from enginebuild_builder.system.verify import file_problem
from enginebuild_builder.workspace.digests import Digests


class _Record(StageResult):
    # A hash of the other fields and the record's path. A record that has lost an entry or was moved is ignored.
    checksum: str


class StageOutput:
    """The record lies beside the folder. It is written last, and lists every file that the folder then had."""

    def __init__(self, folder: Path, name: str, digests: Digests) -> None:
        self.folder, self._digests = folder, digests
        self._record = folder.with_name(f"{name}.done.json")

    def finished(self) -> StageResult | None:
        """The stage's result, if it has run to its end and its files are undamaged."""
        result = read_record(_Record, self._record)
        if not result or result.checksum != self._checksum(result):
            return None
        if any(file_problem(self.folder, file, self._digests.of) for file in result.files):
            return None
        self.folder.parent.touch()
        return result

    @contextmanager
    def writing(self, keep: Sequence[FileEntry]) -> Iterator[None]:
        """Starts from what earlier stages wrote, and goes back to that on a failure, which may be a full disk."""
        self._reset(keep)
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._reset(keep)
            raise

    def _reset(self, keep: Sequence[FileEntry]) -> None:
        self._record.unlink(missing_ok=True)
        if not keep:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        keep_only(self.folder, keep)

    def finish(self, result: StageResult) -> StageResult:
        """`result.files` are those that the ranks hashed as they wrote. The returned result lists all."""
        result = result.replace(files=seal(self.folder, result.files, self._digests))
        write_atomically(self._record, _Record(**dict(result), checksum=self._checksum(result)).model_dump_json())
        return result

    def _checksum(self, result: StageResult) -> str:
        contents = result.model_dump(mode="json", exclude_defaults=True, exclude={"checksum"})
        return key_of([self._record.parts[-2:], contents])


def keep_only(folder: Path, files: Sequence[FileEntry]) -> None:
    for name in set(files_under(folder)) - {file.path for file in files}:
        (folder / name).unlink()


def seal(folder: Path, hashed: Sequence[FileEntry], digests: Digests) -> list[FileEntry]:
    """Syncs and lists the files of a folder, apart from its manifest."""
    for file in hashed:
        digests.remember(folder / file.path, file.sha256)
    names = [name for name in files_under(folder) if name != MANIFEST_NAME]
    for path in {*(folder / name for name in names), *((folder / name).parent for name in names)}:
        fsync(path)
    found = digests.of_all(folder, names)
    return [FileEntry(path=name, size=(folder / name).stat().st_size, sha256=found[name]) for name in names]
