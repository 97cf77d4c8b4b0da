"""How long the operator is away after its leader is killed, beside mpi-operator, which uses client-go's election."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from benchmarks.figures import Format, FormatOption
from benchmarks.on_cluster import engine_build, scratch_namespace, show
from hack.cluster.builds import condition, watch
from hack.cluster.cluster import OPERATOR_NAMESPACE
from hack.cluster.faults import kill_leader
from hack.cluster.local import LocalCluster
from hack.cluster.shell import wait_for


def failover(
    repeats: Annotated[int, typer.Option(min=1, help="Kills of each leader.")] = 3, output: FormatOption = Format.TEXT
) -> None:
    """Seconds from SIGKILL of the leader until a standby has written a new build's status."""
    ours, theirs = [], []
    with scratch_namespace() as (cluster, namespace):
        for number in range(repeats):
            cluster.kubectl(
                "wait", "pods", "--all", f"--namespace={OPERATOR_NAMESPACE}", "--for=condition=Ready", "--timeout=6m"
            )
            kill_leader(cluster)
            ours.append(_seconds(partial(_until_served, cluster, namespace, f"probe-{number}")))
            holder = _mpi_operator_holder(cluster)
            cluster.restart("mpi-operator")
            theirs.append(_seconds(partial(_until_replaced, cluster, holder)))
    show("failover", {"oursSecondsToFirstWrite": ours, "mpiOperatorSecondsToLease": theirs}, output)


def _seconds(work: Callable[[], None]) -> float:
    start = time.monotonic()
    work()
    return round(time.monotonic() - start, 1)


def _until_served(cluster: LocalCluster, namespace: str, name: str) -> None:
    cluster.apply(engine_build(namespace, name, {"model": {"config": {}}, "suspend": True}))
    next(build for build in watch(cluster, namespace, name, timeout=120) if condition(build, "Suspended"))


def _mpi_operator_holder(cluster: LocalCluster) -> str:
    return str(cluster.get("lease/mpi-operator", "--namespace=mpi-operator")["spec"]["holderIdentity"])


def _until_replaced(cluster: LocalCluster, holder: str) -> None:
    wait_for("mpi-operator's next leader", lambda: _mpi_operator_holder(cluster) != holder)
