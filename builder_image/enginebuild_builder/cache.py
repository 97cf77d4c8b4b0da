"""Lists what a workspace holds, and removes what nothing needs."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import ValidationError

from enginebuild_api import workspace as folders
from enginebuild_api.base import Record
from enginebuild_api.job import JOB_NAME, Job
from enginebuild_api.manifest import MANIFEST_NAME
from enginebuild_api.status import EngineBuildStatus
from enginebuild_builder.digests import DIGESTS_FOLDER, Digests
from enginebuild_builder.locks import is_held, lock_file, trying
from enginebuild_builder.verify import NoManifestError, read_manifest

_KINDS = {
    folders.ARTIFACTS: "artifact",
    folders.STAGING: "unfinished",
    folders.CHECKPOINTS: "checkpoint",
    folders.SOURCES: "source",
    folders.REFERENCES: "reference",
    folders.TIMING_CACHES: "timing",
    folders.RUNS: "run",
}


class Entry(Record):
    # Relative to the workspace.
    path: str
    kind: str
    size_bytes: int
    last_used: datetime
    model: str | None = None
    # Why it must stay.
    needed_by: str | None = None


def cluster_namespace(workspace: Path) -> str | None:
    """The namespace whose resources use this workspace, if any ever has."""
    try:
        return (workspace / folders.NAMESPACE_FILE).read_text().strip()
    except FileNotFoundError:
        return None


class Cache:
    def __init__(self, workspace: Path, resources: dict[str, EngineBuildStatus], listed_at: datetime) -> None:
        """`resources` are the statuses, by name, of the builds that use the workspace, read after `listed_at`."""
        self._workspace, self._resources, self._listed_at = workspace, resources, listed_at

    def entries(self) -> list[Entry]:
        """The least recently used first."""
        entries = []
        for folder, kind in _KINDS.items():
            for path in self._workspace.glob(f"{folder}/*"):
                with suppress(FileNotFoundError):  # A running build may remove it.
                    size, relative = sum(file.lstat().st_size for file in _files(path)), f"{folder}/{path.name}"
                    entries.append(
                        Entry(path=relative, kind=kind, size_bytes=size, last_used=_used(path), model=_model(path))
                    )
        needs = self._needs()
        entries = [entry.replace(needed_by=needs.of(entry.path, entry.last_used)) for entry in entries]
        return sorted(entries, key=lambda entry: entry.last_used)

    def prune(self, older_than: timedelta | None, max_bytes: int | None, *, dry_run: bool) -> tuple[list[Entry], int]:
        """Removes what is too old, then the oldest until the rest fits. Returns those, and the size of the rest."""
        entries = self.entries()
        size, removed = sum(entry.size_bytes for entry in entries), []
        for entry in entries:
            too_old = older_than is not None and self._listed_at - entry.last_used >= older_than
            too_much = max_bytes is not None and size > max_bytes
            if (too_old or too_much) and not entry.needed_by and (dry_run or self._remove(entry)):
                removed.append(entry)
                size -= entry.size_bytes
        return removed, size

    def _remove(self, entry: Entry) -> bool:
        path = self._workspace / entry.path
        try:
            with trying(lock_file(self._workspace, path.name)) as held:
                # A build may have begun since the entries were listed.
                if not held or self._needs(own_lock=path.name).of(entry.path, _used(path)):
                    return False
                digests = Digests(self._workspace / DIGESTS_FOLDER)
                for file in _files(path):
                    digests.forget(file)
                if path.is_dir() and not path.is_symlink():
                    (path / MANIFEST_NAME).unlink(missing_ok=True)
                    shutil.rmtree(path)
                else:
                    path.unlink()
        except FileNotFoundError:
            return False
        return True

    def _needs(self, own_lock: str = "") -> "_Needs":
        needs, running = _Needs(self._listed_at), {}
        for name, status in self._resources.items():
            if status.artifact:
                needs.paths[status.artifact.path] = name
            for attempt in status.attempts:
                needs.paths[f"{folders.RUNS}/{attempt.run_id}"] = name
            if status.attempts and not any(c.type == "Finished" and c.status == "True" for c in status.conditions):
                running[status.attempts[-1].run_id] = name
        for run in self._workspace.glob(f"{folders.RUNS}/*"):
            is_new = _used(run) >= self._listed_at
            if run.name in running or is_new or (run.name != own_lock and is_held(self._workspace, run.name)):
                needs.add_run(run, running.get(run.name, "a running build"))
        return needs


class _Needs:
    def __init__(self, since: datetime) -> None:
        self.paths: dict[str, str] = {}
        # Whatever was used from this time on may belong to a build that we know nothing else about.
        self._since = since

    def of(self, path: str, last_used: datetime) -> str | None:
        return self.paths.get(path) or ("a running build" if last_used >= self._since else None)

    def add_run(self, run: Path, name: str) -> None:
        self.paths[f"{folders.RUNS}/{run.name}"] = name
        try:
            job = Job.model_validate_json((run / JOB_NAME).read_bytes())
        except (FileNotFoundError, ValidationError):
            self._since = min(self._since, _used(run))
            return
        self.paths |= dict.fromkeys(_paths_of(job), name)


def _paths_of(job: Job) -> Iterator[str]:
    yield f"{folders.ARTIFACTS}/{job.key}"
    for path in (
        job.artifact_dir,
        job.checkpoint_dir,
        job.timing_cache,
        *(each.folder for each in job.inputs.values()),
    ):
        # The job knows the workspace by its path in the pods.
        if Path(path).is_relative_to(job.request.workspace):
            yield "/".join(Path(path).relative_to(job.request.workspace).parts[:2])


def _files(path: Path) -> Sequence[Path]:
    return [file for file in path.rglob("*") if not file.is_dir()] if path.is_dir() else [path]


def _used(path: Path) -> datetime:
    return datetime.fromtimestamp(path.lstat().st_mtime, UTC)


def _model(path: Path) -> str | None:
    try:
        return read_manifest(path).resolved.model if path.is_dir() else None
    except NoManifestError:
        return None
