"""Faults to inject into the local cluster, for its tests and benchmarks, and the operator's state to judge them by."""

import json

from hack.cluster import process
from hack.cluster.cluster import OPERATOR_NAMESPACE, RELEASE, Cluster, Json
from hack.cluster.local import LocalCluster
from hack.cluster.nodes import FIRST_NODE, Node
from hack.cluster.shell import ClusterError

_WHERE = f"--namespace={OPERATOR_NAMESPACE}"


def lease(cluster: Cluster) -> Json:
    return dict(cluster.get(f"lease/{RELEASE}-operator", _WHERE)["spec"])


def leader_pod(cluster: Cluster) -> str:
    if not (holder := lease(cluster).get("holderIdentity")):
        raise ClusterError("no replica of the operator holds the Lease")
    return str(holder.rpartition("_")[0])


def leader_metrics(cluster: Cluster) -> str:
    path = f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{leader_pod(cluster)}:8080/proxy/metrics"
    return cluster.kubectl("get", f"--raw={path}")


def kill_leader(cluster: LocalCluster) -> None:
    """With SIGKILL, so that it cannot hand the Lease over."""
    [container] = cluster.get(f"pod/{leader_pod(cluster)}", _WHERE)["status"]["containerStatuses"]
    cluster.ctr(FIRST_NODE, "tasks", "kill", "--signal=SIGKILL", container["containerID"].partition("://")[2])


def lose(cluster: LocalCluster, node: Node) -> None:
    """As in a power cut: its kubelet and pods end, and nothing tells their peers. `add_node` brings it back."""
    process.kill_component(node.kubelet)
    rows = [row.split() for row in cluster.ctr(node, "tasks", "list").splitlines()[1:]]
    tasks = {task: pid for task, pid, state in rows if state == "RUNNING"}
    for pid in tasks.values():
        cluster.inside("nsenter", f"--target={pid}", "--net", "ip", "link", "set", "eth0", "down")
    for task in tasks:
        cluster.ctr(node, "tasks", "kill", "--all", "--signal=SIGKILL", task)


def evict(cluster: Cluster, namespace: str, pod: str) -> None:
    """As `kubectl drain` does."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "namespace": namespace}}
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
    cluster.kubectl("create", f"--raw={path}", "--filename=-", stdin=json.dumps(eviction))
