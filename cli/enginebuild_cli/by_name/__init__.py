"""A build's files, from its name on a cluster and with the user's own rights."""

import os

from enginebuild_cli.cluster_builds import ClusterBuild, read_cluster_build
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl, is_name


def build_unless_path(kubectl: Kubectl, argument: str) -> ClusterBuild | None:
    """None for an existing path, and for what cannot be a name."""
    if os.path.lexists(argument) or not is_name(argument):
        return None
    try:
        return read_cluster_build(kubectl.build(argument))
    except UnreadableInputError as error:
        raise UnreadableInputError(f"{argument} is no file or folder, and as a build's name: {error}") from None
