"""Which namespaces, of which clusters, have used a workspace. Several claims can lead to one folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol import workspace as folders
from enginebuild_api.protocol.job import JOB_NAME
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.records import Record
from enginebuild_builder.system.files import read_record, write_atomically


class User(Record):
    namespace: str
    claim: str | None = None
    # The claim's uid, which identifies the cluster.
    uid: str | None = None
    # The artifacts and runs that were there before users were recorded. A build of any cluster may point to them.
    earlier: list[str] = Field(default_factory=list)


class _Request(Record):
    namespace: str | None = None
    workspace_uid: str | None = None
    spec: dict[str, Any]


class UntracedRun(Record):
    """The part of job.json that any release's has, for an attempt that was not told its cluster's identity."""

    request: _Request
    resolved: dict[str, Any]


def record_user(request: BuildRequest) -> None:
    """Each user has a file of its own, so that two never write over each other."""
    if not request.namespace:
        return
    workspace = Path(request.workspace)
    claim = request.workspace_uri.removeprefix("pvc://")
    user = User(namespace=request.namespace, claim=claim, uid=request.workspace_uid)
    (workspace / folders.USERS).mkdir(exist_ok=True)
    for each in filter(None, (_earlier_user(workspace), user)):
        path = workspace / folders.USERS / f"{each.namespace}-{key_of(each.dump())[:12]}.json"
        if not path.exists():
            write_atomically(path, each.model_dump_json(indent=2, exclude_defaults=True) + "\n")
    write_atomically(workspace / folders.NAMESPACE_FILE, request.namespace, sync=False)


def read_users(workspace: Path) -> dict[Path, User]:
    """By the file that records each. Raises a ValueError, naming the file, for one that is damaged."""
    users = {workspace / folders.NAMESPACE_FILE: earlier} if (earlier := _earlier_user(workspace)) else {}
    for path in _records(workspace):
        try:
            users[path] = User.model_validate_json(path.read_bytes())
        except ValidationError:
            raise ValueError(f"{path} is damaged") from None
    for run, job in untraced_runs(workspace):
        users[run] = User(namespace=job.request.namespace)
    return users


def untraced_runs(workspace: Path) -> Iterator[tuple[Path, UntracedRun]]:
    for path in sorted(workspace.glob(f"{folders.RUNS}/*/{JOB_NAME}")):
        job = read_record(UntracedRun, path)
        if job and job.request.namespace and not job.request.workspace_uid:
            yield path.parent, job


def _records(workspace: Path) -> list[Path]:
    folder = workspace / folders.USERS
    # Unlike glob, iterdir does not take a folder that it may not read for an empty one.
    return sorted(path for path in folder.iterdir() if path.suffix == ".json") if folder.is_dir() else []


def _earlier_user(workspace: Path) -> User | None:
    """For a workspace that only the first release has used, which noted just the last namespace."""
    try:
        namespace = (workspace / folders.NAMESPACE_FILE).read_text().strip()
    except FileNotFoundError:
        return None
    if _records(workspace):
        return None
    paths = (path for folder in (folders.ARTIFACTS, folders.RUNS) for path in workspace.glob(f"{folder}/*"))
    return User(namespace=namespace, earlier=sorted(path.relative_to(workspace).as_posix() for path in paths))
