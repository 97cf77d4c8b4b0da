"""A cluster that the demo and the tests can use. As it stands, one that the user already has."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hack.cluster import images
from hack.cluster.shell import ROOT, ClusterError, doing, run, wait_for

Json = dict[str, Any]

RELEASE = "enginebuild"
OPERATOR_NAMESPACE = "enginebuild-system"
WORKSPACE_CLAIM = "enginebuild-workspace"
MODELS_CLAIM = "models"
# Labels the namespaces that ./dev has set up.
OURS = "enginebuild.dev/development"


class Cluster:
    demo_namespace = "enginebuild-demo"

    def __init__(self, kubeconfig: Path, registry: str) -> None:
        self.kubeconfig = kubeconfig
        self.registry = registry
        # The references of the images, once `up` has published them.
        self.images: dict[images.Image, str] = {}

    def command(self, *argv: str | Path) -> list[str]:
        """The command line that runs a program with kubectl and helm pointed at this cluster."""
        return ["env", f"KUBECONFIG={self.kubeconfig}", *map(str, argv)]

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        return run(*self.command("kubectl", *args), stdin=stdin)

    def get(self, *args: str) -> Json:
        found: Json = json.loads(self.kubectl("get", *args, "--output=json"))
        return found

    def apply(self, *objects: Json) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=listing)

    def why_unavailable(self) -> str | None:
        return None

    def is_running(self) -> bool:
        return True

    def up(self) -> None:
        """Brings the images, the CRDs and the chart up to date with the checkout."""
        self._refuse_other_installation()
        for image in (images.OPERATOR, images.CPU_BUILDER):
            self.images[image] = self.publish(image)
        self.apply(namespace(OPERATOR_NAMESPACE))
        # Helm installs a chart's CRDs but never upgrades them.
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename", ROOT / "crds")
        with doing("installing the chart"):
            self.install_chart()

    def _refuse_other_installation(self) -> None:
        ours = self.kubectl(
            "get",
            "namespaces",
            f"--selector={OURS}",
            f"--field-selector=metadata.name={OPERATOR_NAMESPACE}",
            "--output=name",
        )
        if not ours and self.kubectl("get", "crd/enginebuilds.enginebuild.dev", "--ignore-not-found", "--output=name"):
            raise ClusterError(
                "this cluster has enginebuild installed already, and ./dev would replace it; use another"
            )

    def down(self) -> None:
        raise ClusterError("ENGINEBUILD_KUBECONFIG names a cluster of your own; unset it to stop the local one")

    def publish(self, image: images.Image) -> str:
        return images.publish(image, self.registry)

    def install_chart(self, values: Mapping[str, Any] | None = None) -> None:
        """Installs or upgrades the release, and waits for its operator. Values of an earlier call are dropped."""
        settings = {
            "operator.image": self.images[images.OPERATOR],
            "builder.cpuImage": self.images[images.CPU_BUILDER],
            "workspace.claimName": WORKSPACE_CLAIM,
            "builder.retryBackoffSeconds": 2,
            **(values or {}),
        }
        options = [f"--set-json={key}={json.dumps(value)}" for key, value in settings.items()]
        where = f"--namespace={OPERATOR_NAMESPACE}"
        run(*self.command("helm", "upgrade", "--install", RELEASE, ROOT / "charts/enginebuild", where, *options))
        selector = f"--selector=app.kubernetes.io/instance={RELEASE}"
        self.kubectl("rollout", "status", "deployment", selector, where, "--timeout=5m")

    def create_namespace(self, name: str) -> None:
        """A namespace to build in: restricted, with the workspace claim and a claim for models."""
        self.apply(namespace(name), *self.claim(name, WORKSPACE_CLAIM), *self.claim(name, MODELS_CLAIM))
        wait_for("the default service account", lambda: self.get("serviceaccount/default", f"--namespace={name}"))

    def delete_namespace(self, name: str) -> None:
        self.kubectl("delete", "namespace", name, "--ignore-not-found", "--wait=false")

    def claim(self, namespace: str, name: str) -> list[Json]:
        """A claim, and whatever else it needs to be bound."""
        spec: Json = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "10Gi"}}}
        if storage_class := os.environ.get("ENGINEBUILD_STORAGE_CLASS"):
            spec["storageClassName"] = storage_class
        metadata = {"name": name, "namespace": namespace}
        return [{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}]


def namespace(name: str) -> Json:
    labels = {OURS: "true", "pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
