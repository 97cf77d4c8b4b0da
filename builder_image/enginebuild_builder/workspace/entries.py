"""Tells the workspace's entries from what users keep in folders of the same names."""

import re
from pathlib import Path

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
