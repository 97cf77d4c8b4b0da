"""Asks the cluster for the builds of each namespace that has used a workspace."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from enginebuild_builder.workspace.users import User
from enginebuild_cli.cluster_builds import ClusterBuild, read_cluster_build
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, Kubectl, UnreachableError


class UnaskedError(UnreadableInputError):
    """The cluster answers, but not for every user of the workspace."""


def builds_of(users: Mapping[Path, User], kubectl: Kubectl) -> dict[str, ClusterBuild]:
    """By name, after the namespace where there are several."""
    listed: dict[str, list[ClusterBuild]] = {}
    for path, user in users.items():
        try:
            there = replace(kubectl, namespace=user.namespace)
            if user.uid:
                _require_claim(there, user)
            if user.namespace not in listed:
                listed[user.namespace] = [read_cluster_build(item) for item in there.get(BUILDS)["items"]]
        except UnreachableError:
            raise
        except UnreadableInputError as error:
            raise UnaskedError(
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
