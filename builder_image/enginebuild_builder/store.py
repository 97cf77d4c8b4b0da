"""Artifacts in the workspace. One is written under staging/, synced, and renamed into artifacts/ with its manifest."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from enginebuild_api.job import Job
from enginebuild_api.keys import validation_key
from enginebuild_api.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_api.resolve import ARTIFACTS_FOLDER
from enginebuild_api.results import Artifact
from enginebuild_builder.digests import Digests
from enginebuild_builder.files import files_under, fsync, write_atomically
from enginebuild_builder.verify import NoManifestError, find_problems, read_manifest

_IN_USE = "in-use.lock"


class Slot:
    """The place in the workspace of one job's artifact."""

    def __init__(self, job: Job) -> None:
        self._job = job
        workspace = Path(job.request.workspace)
        self._relative = f"{ARTIFACTS_FOLDER}/{job.key}"
        self.folder = workspace / self._relative
        self._digests = Digests(workspace)
        self._lock = FileLock(workspace / "locks" / f"{job.key}.lock")

    def stored(self) -> Manifest | None:
        """The manifest of the stored artifact, if there is one and it is undamaged."""
        try:
            manifest = read_manifest(self.folder)
            return None if find_problems(self.folder, manifest, self._digests.of) else manifest
        except (NoManifestError, FileNotFoundError):
            return None

    def satisfies(self, manifest: Manifest) -> bool:
        spec = self._job.spec
        return spec.validation.skip or (
            manifest.validation.result == "Passed" and manifest.validation_key == validation_key(spec)
        )

    def describe(self, manifest: Manifest) -> Artifact:
        return Artifact(
            uri=f"{self._job.request.workspace_uri}/{self._relative}",
            path=self._relative,
            digest=manifest.digest,
            output=manifest.output,
            size_bytes=sum(file.size for file in manifest.files),
            validated=manifest.validation.result == "Passed",
        )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """The private folder that the stages write. After a kill, the next build of the key removes it."""
        artifact = Path(self._job.artifact_dir)
        private = artifact.parent
        in_use = FileLock(private / _IN_USE)
        with self._lock:
            for other in private.parent.glob("*"):
                with suppress(Timeout), FileLock(other / _IN_USE, timeout=0):
                    shutil.rmtree(other, ignore_errors=True)
            artifact.mkdir(parents=True)
            in_use.acquire()
        try:
            yield artifact
        finally:
            with self._lock:
                in_use.release()
                shutil.rmtree(private, ignore_errors=True)
                with suppress(OSError):
                    private.parent.rmdir()

    def seal(self, staged: Path, hashed: Sequence[FileEntry]) -> list[FileEntry]:
        """Syncs and lists the staged files. `hashed` are those whose digests the ranks took as they wrote."""
        for file in hashed:
            self._digests.remember(staged / file.path, file.sha256)
        names = files_under(staged)
        for path in {*(staged / name for name in names), *((staged / name).parent for name in names)}:
            fsync(path)
        digests = self._digests.of_all(staged, names)
        return [FileEntry(path=name, size=(staged / name).stat().st_size, sha256=digests[name]) for name in names]

    def commit(self, staged: Path, manifest: Manifest) -> Manifest:
        """Returns the manifest that is now stored: another build of this key may have finished first."""
        _write_manifest(staged, manifest)
        self.folder.parent.mkdir(exist_ok=True)
        with self._lock:
            if (stored := self.stored()) and self.satisfies(stored):
                return stored
            if self.folder.exists():
                replaced = self.folder.rename(staged.with_name("replaced"))
                (replaced / MANIFEST_NAME).unlink(missing_ok=True)
            staged.rename(self.folder)
            fsync(self.folder.parent)
        return manifest

    def revise(self, manifest: Manifest) -> None:
        """Records a new validation of the stored files."""
        with self._lock:
            if (stored := self.stored()) is None or stored.digest != manifest.digest:
                raise RuntimeError(f"{self._relative} changed while it was being validated; run the build again")
            _write_manifest(self.folder, manifest)


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    # The temporary file goes beside the folder: left inside by a kill, it would count as damage.
    text = manifest.model_dump_json(indent=2, exclude_none=True) + "\n"
    write_atomically(folder / MANIFEST_NAME, text, scratch=folder.parent)
