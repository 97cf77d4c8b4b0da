"""The cluster on this machine."""

import json
import os
import shutil
from pathlib import Path

import yaml
from filelock import FileLock

from hack.cluster import images, process, tools
from hack.cluster.cluster import Cluster, Json
from hack.cluster.components import REGISTRY_DATA, SANDBOX_IMAGE, Component, all_components, kubeconfig
from hack.cluster.init import LOGS, PIDS
from hack.cluster.network import REGISTRY
from hack.cluster.nodes import FIRST_NODE, GPU_RESOURCE, NODES, Node
from hack.cluster.shell import HOME, STATE, ClusterError, doing, run, say, wait_for

VOLUMES = STATE / "volumes"
_STARTED = STATE / "started"
_NAMESPACE_LABEL = "enginebuild.dev/namespace"
_KUBELET_ACCESS = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "api-server-to-kubelet"},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:kubelet-api-admin"},
    "subjects": [{"kind": "User", "name": "kube-apiserver-kubelet-client"}],
}


class LocalCluster(Cluster):
    demo_namespace = "default"

    def __init__(self) -> None:
        super().__init__(kubeconfig(process.ADMIN), REGISTRY)
        self._lock = FileLock(HOME / "cluster.lock")

    def _enter(self, *namespaces: str) -> list[str]:
        if not (pid := process.find()):
            raise ClusterError("the cluster is not running; start it with: ./dev cluster up")
        return ["nsenter", f"--net=/proc/{pid}/ns/net", *(option.format(pid=pid) for option in namespaces), "--"]

    def command(self, *argv: str | Path) -> list[str]:
        return [*self._enter(), "env", f"KUBECACHEDIR={STATE}/kubectl", *super().command(*argv)]

    def why_unavailable(self) -> str | None:
        return tools.why_unavailable()

    def is_running(self) -> bool:
        return process.find() is not None

    def up(self) -> None:
        if problem := self.why_unavailable():
            raise ClusterError(f"this machine cannot host the cluster: {problem}")
        with self._lock:
            images.ensure_base()
            components = all_components()
            if not (_STARTED.exists() and process.runs(components)):
                say("replacing the running cluster, which is out of date" if self.is_running() else "starting")
                self._start(components)
            self.create_namespace(self.demo_namespace)
            super().up()

    def down(self) -> None:
        with self._lock:
            process.stop()

    def _start(self, components: list[Component]) -> None:
        process.stop()
        process.start(components)
        try:
            wait_for("the cluster's first process", lambda: PIDS.exists() or not self.is_running())
            if not self.is_running():
                raise ClusterError((LOGS / "init.log").read_text())
            wait_for("the API server", lambda: self.kubectl("get", "--raw=/readyz"))
            self.apply(_KUBELET_ACCESS)
            self._apply_manifests(components)
            images.push(images.BASE, SANDBOX_IMAGE, self._enter())
            self._wait_until_ready(FIRST_NODE)
        except ClusterError as error:
            raise ClusterError(f"{error}\nThe logs are in {LOGS}") from None
        _STARTED.touch()

    def _apply_manifests(self, components: list[Component]) -> None:
        for path in (component.manifests for component in components if component.manifests):
            # The controller runs as a process, in place of its Deployment.
            objects = yaml.load_all(Path(path).read_text(), yaml.CSafeLoader)
            self.apply(*(item for item in objects if item["kind"] != "Deployment"))

    def restart(self, component: str) -> None:
        """Kills a component, which starts again at once."""
        self.inside("sh", "-c", 'kill -KILL "$0"', (PIDS / component).read_text())

    def publish(self, image: images.Image) -> str:
        fingerprint = image.fingerprint()
        record = REGISTRY_DATA / f"{image.name}-{fingerprint}"
        reference = record.read_text() if record.exists() else ""
        if not reference:
            reference = images.publish(image, self.registry, self._enter())
            # A file that changed during the build may or may not be in the image.
            if image.fingerprint() == fingerprint:
                record.write_text(reference)
        for node in self.nodes():
            self._pull(node, reference)
        return reference

    def _pull(self, node: Node, reference: str) -> None:
        """Ahead of time, so that no build's start timeout pays for it."""
        if not self.ctr(node, "images", "check", "--quiet", f"name=={reference}"):
            with doing(f"pulling {reference.partition('@')[0]} on {node.name}"):
                self.ctr(node, "images", "pull", "--local", "--plain-http", reference)

    def nodes(self) -> list[Node]:
        return [node for node in NODES if process.is_wanted(node.containerd)]

    def add_node(self, node: Node) -> None:
        """Also brings back a node that was lost or drained."""
        with self._lock, doing(f"starting {node.name}"):
            process.start_component(node.containerd)
            wait_for(node.containerd, lambda: self.ctr(node, "version"))
            for reference in self.images.values():
                self._pull(node, reference)
            process.start_component(node.kubelet)
            self._wait_until_ready(node)
            self.kubectl("uncordon", node.name)
            # Only now, because a kubelet that starts sets its extended resources to zero.
            self.advertise_gpus(node, node.gpus)

    def remove_node(self, node: Node) -> None:
        """Deletes its pods too."""
        if node not in self.nodes():
            return
        with self._lock, doing(f"removing {node.name}"):
            # Only its kubelet can clear up after its pods.
            process.start_component(node.kubelet)
            self._wait_until_ready(node)
            self.drain(node, "--disable-eviction", "--force", "--grace-period=1")
            process.kill_component(node.kubelet)
            self.kubectl("delete", f"node/{node.name}")
            process.kill_component(node.containerd)

    def drain(self, node: Node, *options: str) -> None:
        self.kubectl("drain", node.name, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=5m", *options)

    def advertise_gpus(self, node: Node, count: int | None) -> None:
        """As an extended resource, which None removes."""
        patch = {"status": {part: {GPU_RESOURCE: count} for part in ("capacity", "allocatable")}}
        self.kubectl("patch", f"node/{node.name}", "--type=merge", "--subresource=status", "-p", json.dumps(patch))

    def _wait_until_ready(self, node: Node) -> None:
        self.kubectl("wait", f"node/{node.name}", "--for=create", "--timeout=3m")
        self.kubectl("wait", f"node/{node.name}", "--for=condition=Ready", "--timeout=3m")

    def inside(self, *argv: str) -> str:
        """Runs a command among the cluster's own processes and mounts."""
        namespaces = self._enter("--mount=/proc/{pid}/ns/mnt", "--pid=/proc/{pid}/ns/pid_for_children")
        return run(*namespaces, "env", f"PATH={tools.search_path()}", *argv)

    def ctr(self, node: Node, *args: str) -> str:
        """Runs containerd's client on a node."""
        return self.inside("ctr", f"--address={node.socket}", "--namespace=k8s.io", *args)

    def claim(self, namespace: str, name: str) -> list[Json]:
        """The claim's files are in VOLUMES/NAMESPACE/NAME."""
        folder = VOLUMES / namespace / name
        folder.mkdir(parents=True, exist_ok=True)
        # A hostPath volume ignores fsGroup.
        os.chown(folder, 1000, 1000)
        [claim] = super().claim(namespace, name)
        claim["spec"] |= {"storageClassName": "", "volumeName": f"{namespace}-{name}"}
        volume = {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": claim["spec"]["volumeName"], "labels": {_NAMESPACE_LABEL: namespace}},
            "spec": {
                "accessModes": claim["spec"]["accessModes"],
                "capacity": claim["spec"]["resources"]["requests"],
                "hostPath": {"path": str(folder)},
            },
        }
        return [volume, claim]

    def delete_namespace(self, name: str) -> None:
        super().delete_namespace(name)
        self.kubectl("delete", "persistentvolumes", f"--selector={_NAMESPACE_LABEL}={name}", "--wait=false")
        # Its pods may still be writing.
        shutil.rmtree(VOLUMES / name, ignore_errors=True)
