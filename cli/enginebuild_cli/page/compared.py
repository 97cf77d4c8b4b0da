"""The builds that a page compares, each with its status."""

from collections.abc import Sequence

from enginebuild_api.resources.build import KIND
from enginebuild_api.resources.sets import SET_LABEL
from enginebuild_api.resources.sets.expansion import set_label
from enginebuild_cli.cluster_builds import ClusterBuild, list_builds, read_cluster_build
from enginebuild_cli.documents import read_documents
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl


def builds_in(filenames: Sequence[str]) -> list[ClusterBuild]:
    documents = [document for _, document in read_documents(filenames) if document["kind"] == KIND]
    if not any(document.get("status") for document in documents):
        raise UnreadableInputError(
            "-f: there is no build with a status. Give the output of `enginebuild run -o json` or of "
            "`kubectl get enginebuilds -o json`, or name a set on the cluster with --set."
        )
    return [read_cluster_build(document) for document in documents]


def members_of(kubectl: Kubectl, name: str) -> list[ClusterBuild]:
    builds = list_builds(kubectl, f"--selector={SET_LABEL}={set_label(name)}")
    if not builds:
        raise UnreadableInputError(f"--set: no build belongs to {name}. `kubectl get enginebuildsets` lists the sets.")
    return builds
