"""Lists what a workspace holds, and removes what nothing needs."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from enginebuild_api.protocol import workspace as folders
from enginebuild_api.protocol.job import JOB_NAME, Job
from enginebuild_api.protocol.manifest import MANIFEST_NAME
from enginebuild_api.protocol.report import Report
from enginebuild_api.records import Record
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_builder.system.files import read_record
from enginebuild_builder.system.verify import NoManifestError, read_manifest
from enginebuild_builder.workspace.digests import DIGESTS_FOLDER, Digests
from enginebuild_builder.workspace.entries import SourceEntries, is_ours
from enginebuild_builder.workspace.locks import FOLDER_LOCK, is_held, lock_file, trying
from enginebuild_builder.workspace.run_folder import REPORT_NAME
from enginebuild_builder.workspace.users import read_users, untraced_runs

UNTRACED = "a build of an unrecorded cluster, perhaps"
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


class Cache:
    def __init__(
        self,
        workspace: Path,
        resources: dict[str, EngineBuildStatus],
        listed_at: datetime,
        specs: Mapping[str, Any] | None = None,
        *,
        keep_untraced: bool = True,
    ) -> None:
        """`resources` and `specs` are, by name, those of the builds that use the workspace, read after `listed_at`."""
        self._workspace, self._resources, self._listed_at = workspace, resources, listed_at
        self._sources = SourceEntries(workspace)
        # Entries that are kept whichever builds are running.
        self._kept = dict.fromkeys(self._untraced(), UNTRACED) if keep_untraced else {}
        for name, spec in (specs or {}).items():
            self._kept |= dict.fromkeys(self._sources.of(spec), name)

    def entries(self) -> list[Entry]:
        """The least recently used first."""
        entries = []
        for folder, kind in _KINDS.items():
            for path in filter(is_ours, self._workspace.glob(f"{folder}/*")):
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
                if path.is_dir():
                    (path / MANIFEST_NAME).unlink(missing_ok=True)
                    # What marks downloads as ours goes last, so that a removal that is cut short can be finished.
                    for file in sorted(_files(path), key=lambda file: file.name == FOLDER_LOCK):
                        file.unlink()
                    shutil.rmtree(path)
                else:
                    path.unlink()
        except FileNotFoundError:
            return False
        return True

    def _untraced(self) -> Iterator[str]:
        """The entries of builds whose cluster is unknown. Such a build may exist though it was not listed."""
        for user in read_users(self._workspace).values():
            yield from user.earlier
        listed = {_build_of(each.run_id) for status in self._resources.values() for each in status.attempts}
        for run, job in untraced_runs(self._workspace):
            if _build_of(run.name) in listed:
                continue
            yield from (f"{folders.RUNS}/{run.name}", f"{folders.ARTIFACTS}/{job.resolved.get('key')}")
            yield from self._sources.of(job.request.spec)
            report = read_record(Report, run / REPORT_NAME)
            if (not report or report.outcome == "Prepared") and (prepared := read_record(Job, run / JOB_NAME)):
                yield from _paths_of(prepared)

    def _needs(self, own_lock: str = "") -> "_Needs":
        needs, running = _Needs(self._listed_at), {}
        needs.paths |= self._kept
        for name, status in self._resources.items():
            for artifact in filter(None, (status.artifact, *(status.history or ()))):
                needs.paths[artifact.path] = name
            for attempt in status.attempts:
                needs.paths[f"{folders.RUNS}/{attempt.run_id}"] = name
            if status.attempts and not any(c.type == "Finished" and c.status == "True" for c in status.conditions):
                running[status.attempts[-1].run_id] = name
        for run in self._workspace.glob(f"{folders.RUNS}/*"):
            is_new = _used(run) >= self._listed_at and is_ours(run)
            if run.name in running or is_new or (run.name != own_lock and is_held(self._workspace, run.name)):
                needs.add_run(run, running.get(run.name, "a running build"), self._sources)
        return needs


class _Needs:
    def __init__(self, since: datetime) -> None:
        self.paths: dict[str, str] = {}
        # Whatever was used from this time on may belong to a build that we know nothing else about.
        self._since = since

    def of(self, path: str, last_used: datetime) -> str | None:
        return self.paths.get(path) or ("a running build" if last_used >= self._since else None)

    def add_run(self, run: Path, name: str, sources: SourceEntries) -> None:
        self.paths[f"{folders.RUNS}/{run.name}"] = name
        if job := read_record(Job, run / JOB_NAME):
            self.paths |= dict.fromkeys([*_paths_of(job), *sources.of(job.spec.dump())], name)
        else:
            self._since = min(self._since, _used(run))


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


def _build_of(run_id: str) -> str:
    """A run id is a build's name, a hash of its uid, and the attempt's number."""
    return run_id.rpartition("-")[0]


def _files(path: Path) -> Sequence[Path]:
    return [file for file in path.rglob("*") if not file.is_dir()] if path.is_dir() else [path]


def _used(path: Path) -> datetime:
    return datetime.fromtimestamp(path.lstat().st_mtime, UTC)


def _model(path: Path) -> str | None:
    try:
        return read_manifest(path).resolved.model if path.is_dir() else None
    except NoManifestError:
        return None
