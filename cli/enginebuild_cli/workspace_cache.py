"""A workspace's entries, and the builds that need them in each namespace that has used it."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from enginebuild_builder.workspace.prune import Cache, Entry
from enginebuild_builder.workspace.users import User, read_users
from enginebuild_cli.cluster_builds import ClusterBuild, list_builds
from enginebuild_cli.display import print_result, size_text, table_text
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl, UnreachableError
from enginebuild_cli.options import Format


class UnlistedBuildsError(UnreadableInputError):
    """The cluster answers, but not for every user of the workspace."""


def open_cache(workspace: Path, kubectl: Kubectl, *, keep_untraced: bool = True) -> Cache:
    if not workspace.is_dir():
        raise UnreadableInputError(f"--workspace {workspace}: not a folder")
    listed_at = datetime.now(UTC)
    try:
        users = read_users(workspace)
    except ValueError as error:
        raise UnreadableInputError(f"{error}. Remove it if the namespace in its name has no builds here.") from None
    builds = _builds_of(users, kubectl)
    statuses = {name: build.status for name, build in builds.items()}
    specs = {name: build.body.get("spec") for name, build in builds.items()}
    return Cache(workspace, statuses, listed_at, specs, keep_untraced=keep_untraced)


def list_entries(workspace: Path, kubectl: Kubectl) -> list[Entry]:
    try:
        return open_cache(workspace, kubectl).entries()
    except UnlistedBuildsError as error:
        print(f"warning: {error}", file=sys.stderr)
        entries = Cache(workspace, {}, datetime.now(UTC)).entries()
        return [entry.replace(needed_by="builds that cannot be asked, perhaps") for entry in entries]


def print_entries(entries: list[Entry], output: Format, totals: dict[str, object], summary: str) -> None:
    rows = [("PATH", "SIZE", "LAST USED (UTC)", "MODEL", "NEEDED BY")]
    for entry in entries:
        last_used = f"{entry.last_used:%Y-%m-%d %H:%M}"
        rows.append((entry.path, size_text(entry.size_bytes), last_used, entry.model or "", entry.needed_by or ""))
    text = f"{table_text(rows)}\n{summary}" if entries else summary
    print_result(output, {"entries": [entry.dump() for entry in entries], **totals}, text)


def _builds_of(users: Mapping[Path, User], kubectl: Kubectl) -> dict[str, ClusterBuild]:
    """By name, after the namespace where there are several."""
    listed: dict[str, list[ClusterBuild]] = {}
    for path, user in users.items():
        try:
            there = replace(kubectl, namespace=user.namespace)
            if user.uid:
                _require_claim(there, user)
            if user.namespace not in listed:
                listed[user.namespace] = list_builds(there)
        except UnreachableError:
            raise
        except UnreadableInputError as error:
            raise UnlistedBuildsError(
                f"the builds of the namespace {user.namespace} use this workspace, and cannot be asked: "
                f"{str(error).rstrip('.')}. Check --context and your rights, or the chart's "
                f"prune.workspaces[].sharedWith. If they are gone for good, remove {path}."
            ) from None
    return {
        f"{namespace}/" * (len(listed) > 1) + build.metadata.name: build
        for namespace, builds in listed.items()
        for build in builds
    }


def _require_claim(kubectl: Kubectl, user: User) -> None:
    if kubectl.get("persistentvolumeclaims", "--", str(user.claim))["metadata"]["uid"] != user.uid:
        raise UnreadableInputError(f"this is another cluster, or the claim {user.claim} was made again")
