"""The released Kueue, added to the running local cluster for a while. `up` leaves it out: it is slow to compile."""

import base64
import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from hack.cluster import tools
from hack.cluster.cluster import Json
from hack.cluster.components import CONFIG
from hack.cluster.init import LOGS
from hack.cluster.local import LocalCluster
from hack.cluster.network import ADDRESS
from hack.cluster.shell import wait_for

API_VERSION = "kueue.x-k8s.io/v1beta2"

_NAMESPACE = "kueue-system"
_SERVICE = "kueue-webhook-service"
_WEBHOOK_PORT = 9443
_CERTIFICATES = CONFIG / "kueue-certificates"
_SETTINGS = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "health": {"healthProbeBindAddress": "127.0.0.1:8091"},
    "metrics": {"bindAddress": "0"},
    "webhook": {"port": _WEBHOOK_PORT, "certDir": str(_CERTIFICATES)},
    "leaderElection": {"leaderElect": False},
    "integrations": {"frameworks": ["batch/job", "kubeflow.org/mpijob"]},
    "featureGates": {"VisibilityOnDemand": False},
}
_ENDPOINTS = {
    "apiVersion": "discovery.k8s.io/v1",
    "kind": "EndpointSlice",
    "metadata": {"name": _SERVICE, "namespace": _NAMESPACE, "labels": {"kubernetes.io/service-name": _SERVICE}},
    "addressType": "IPv4",
    "endpoints": [{"addresses": [ADDRESS]}],
    "ports": [{"name": "", "port": _WEBHOOK_PORT}],
}


@contextmanager
def kueue(cluster: LocalCluster, namespace: str) -> Iterator[None]:
    """Runs its controller as a process, with its own CRDs and webhooks. Those see only the one namespace."""
    folder = tools.go_program("sigs.k8s.io/kueue", "v0.17.0", "cmd/kueue", "config/default")
    objects = list(_adapted(yaml.load_all((folder / "manifests.yaml").read_text(), yaml.CSafeLoader), namespace))
    shutil.rmtree(_CERTIFICATES, ignore_errors=True)
    (settings := CONFIG / "kueue.yaml").write_text(json.dumps(_SETTINGS))
    cluster.apply(*objects, _ENDPOINTS)
    command = cluster.command(folder / "kueue", f"--config={settings}")
    with (LOGS / "kueue.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            _mount_certificates(cluster)
            flavor = {"apiVersion": API_VERSION, "kind": "ResourceFlavor", "metadata": {"name": "any"}}
            apply = ("apply", "--server-side", "--filename=-")
            wait_for("Kueue's webhook", lambda: cluster.kubectl(*apply, stdin=json.dumps(flavor)))
            yield
        finally:
            # The CRDs first, while the controller is there to lift its finalizers.
            try:
                cluster.kubectl("delete", "enginebuilds,mpijobs", "--all", f"--namespace={namespace}")
                _delete(cluster, objects, "CustomResourceDefinition")
            finally:
                process.kill()
                _delete(cluster, objects, "WebhookConfiguration")


def _adapted(objects: Iterator[Json], namespace: str) -> Iterator[Json]:
    for item in objects:
        if item["kind"].endswith("WebhookConfiguration"):
            selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
            yield item | {"webhooks": [hook | {"namespaceSelector": selector} for hook in item["webhooks"]]}
        elif (item["kind"], item["metadata"]["name"]) == ("Service", _SERVICE):
            yield item | {"spec": {"ports": [{"port": 443, "targetPort": _WEBHOOK_PORT}]}}
        elif item["kind"] in ("Namespace", "CustomResourceDefinition", "Secret"):
            yield item


def _mount_certificates(cluster: LocalCluster) -> None:
    """Kueue issues them into a Secret, and waits for a kubelet to show them as files."""
    secret = ("secret/kueue-webhook-server-cert", f"--namespace={_NAMESPACE}")
    files = wait_for("Kueue's certificate", lambda: cluster.get(*secret).get("data"))
    partial = _CERTIFICATES.with_suffix(".partial")
    partial.mkdir(mode=0o700, exist_ok=True)
    for name, data in files.items():
        (partial / name).write_bytes(base64.b64decode(data))
    partial.rename(_CERTIFICATES)


def _delete(cluster: LocalCluster, objects: list[Json], kind: str) -> None:
    names = [f"{item['kind']}/{item['metadata']['name']}" for item in objects if item["kind"].endswith(kind)]
    cluster.kubectl("delete", *names, "--ignore-not-found", "--timeout=2m")
