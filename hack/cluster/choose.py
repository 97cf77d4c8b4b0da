"""Which cluster to use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hack.cluster.cluster import Cluster
from hack.cluster.local import LocalCluster
from hack.cluster.shell import ClusterError


def chosen_cluster() -> Cluster:
    """The user's own if the environment names one, else the local one."""
    kubeconfig, registry = os.environ.get("ENGINEBUILD_KUBECONFIG"), os.environ.get("ENGINEBUILD_REGISTRY")
    if not kubeconfig and not registry:
        return LocalCluster()
    if not kubeconfig or not registry:
        raise ClusterError("to use a cluster of your own, set both ENGINEBUILD_KUBECONFIG and ENGINEBUILD_REGISTRY")
    return Cluster(Path(kubeconfig).resolve(), registry.rstrip("/"))


@contextmanager
def borrowed(cluster: Cluster) -> Iterator[None]:
    """Brings the cluster up to date for the block, and stops it afterwards unless it was running before."""
    was_running = cluster.is_running()
    try:
        cluster.up()
        yield
    finally:
        if not was_running:
            cluster.down()
