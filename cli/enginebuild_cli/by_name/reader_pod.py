"""The pod that reads a workspace: it has the claim read-only, no GPU and no token, and passes `restricted`."""

from typing import Any

from enginebuild_api.protocol.request import WORKSPACE_MOUNT
from enginebuild_api.resources.build import API_VERSION, KIND
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_operator import naming

Object = dict[str, Any]

# Without a build's uid, so that the operator does not see it.
LABELS = {"app.kubernetes.io/managed-by": "enginebuild", naming.ROLE_LABEL: "reader"}
_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}}


def reader_pod(name: str, build: ClusterBuild, claim: str, image: str, seconds: int, others: list[Object]) -> Object:
    """It ends by itself after `seconds`. `others` are the namespace's pods, as far as the user may list them."""
    run = build.body["spec"].get("run", {})
    users = [pod for pod in others if claim in _claims(pod)]
    prepared = [pod for pod in users if pod["metadata"].get("labels", {}).get(naming.ROLE_LABEL) == naming.PREPARE]
    # The chart's uid and pull policy show only in the operator's pods. Without one, the image's own user reads.
    like: Object = max(prepared, key=lambda pod: pod["metadata"]["creationTimestamp"])["spec"] if prepared else {}
    ids = {key: value for key, value in like.get("securityContext", {}).items() if key.endswith(("User", "Group"))}
    container = {
        "name": naming.CONTAINER,
        "image": image,
        "imagePullPolicy": like["containers"][0]["imagePullPolicy"] if like else "IfNotPresent",
        "command": ["sleep", str(seconds)],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": _RESOURCES,
        "volumeMounts": [{"name": "workspace", "mountPath": WORKSPACE_MOUNT, "readOnly": True}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # The volume may be a GPU node's own disk, or attached to one.
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    spec: Object = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": seconds,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": run.get("imagePullSecrets", []),
        "tolerations": tolerations + like.get("tolerations", run.get("tolerations", [])),
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}, **ids},
        "containers": [container],
        "volumes": [{"name": "workspace", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}],
    }
    if nodes := [pod["spec"].get("nodeName") for pod in users if pod["status"].get("phase") == "Running"]:
        # A ReadWriteOnce volume that is in use can be mounted on no other node.
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": nodes[:1]}]}
        preferred = [{"weight": 100, "preference": term}]
        spec["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": build.metadata.name, "uid": build.metadata.uid}
    metadata = {
        "name": name,
        "labels": run.get("labels", {}) | LABELS,
        "annotations": run.get("annotations", {}),
        "ownerReferences": [owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _claims(pod: Object) -> list[str | None]:
    return [volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod["spec"].get("volumes", [])]
