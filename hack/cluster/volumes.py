"""Reaches a namespace's claims through a pod, which works on any cluster."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hack.cluster import images
from hack.cluster.cluster import MODELS_CLAIM, WORKSPACE_CLAIM, Cluster
from hack.cluster.shell import ClusterError, run

POD = "enginebuild-files"
MOUNTS = {MODELS_CLAIM: "/models", WORKSPACE_CLAIM: "/workspace"}


class Volumes:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._exec = cluster.command("kubectl", "exec", "--stdin", f"--namespace={namespace}", POD, "--")

    def run(self, *argv: str, stdin: str = "") -> str:
        """Runs a command in the builder image, with the claims on /models and /workspace."""
        return run(*self._exec, *argv, stdin=stdin)

    def upload(self, folder: Path, path: str) -> None:
        """Copies the folder's files, except hidden ones, to that path in the models claim."""
        target = f"{MOUNTS[MODELS_CLAIM]}/{path}"
        self.run("mkdir", "-p", target)
        names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
        pack = ["tar", "-chf", "-", "-C", str(folder), "--", *names]
        with subprocess.Popen(pack, stdout=subprocess.PIPE) as archive:
            unpacked = subprocess.run([*self._exec, "tar", "-xf", "-", "-C", target], stdin=archive.stdout)
        if archive.returncode or unpacked.returncode:
            raise ClusterError(f"could not copy {folder} to the {MODELS_CLAIM} claim")


@contextmanager
def builder_pod(cluster: Cluster, namespace: str, name: str, command: list[str]) -> Iterator[None]:
    """Runs a command in the builder image for the length of the block, with both claims mounted."""
    container = {
        "name": "main",
        "image": cluster.images[images.CPU_BUILDER],
        "command": command,
        "volumeMounts": [{"name": claim, "mountPath": path} for claim, path in MOUNTS.items()],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in MOUNTS],
        "securityContext": {"runAsNonRoot": True, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    pod = [f"pod/{name}", f"--namespace={namespace}"]
    cluster.kubectl("delete", *pod, "--ignore-not-found")
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    try:
        cluster.kubectl("wait", *pod, "--for=condition=Ready", "--timeout=10m")
        yield
    finally:
        cluster.kubectl("delete", *pod)


@contextmanager
def volumes(cluster: Cluster, namespace: str) -> Iterator[Volumes]:
    with builder_pod(cluster, namespace, POD, ["sleep", "infinity"]):
        yield Volumes(cluster, namespace)
