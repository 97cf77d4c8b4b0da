"""The Deployment, Service and ConfigMap of a server. The pod passes PodSecurity `restricted`."""

import re
from pathlib import PurePosixPath
from typing import Any

import yaml

from enginebuild_api.hashing import key_of
from enginebuild_builder.transport import tar_layers
from enginebuild_cli.errors import NegativeVerdictError
from enginebuild_cli.serving.model import Model
from enginebuild_cli.serving.placement import MODELS, Placement
from enginebuild_cli.serving.server import Server

Object = dict[str, Any]

_DOCKER_CONFIG = "/var/run/enginebuild/registry"
# The uid of the build's pods, which own the workspace's files.
_USER = 1000
_START_SECONDS, _PROBE_SECONDS = 3600, 10
_PLAIN = re.compile(r"(?:[A-Za-z/]|--)[-\w./=:@]+")


def serving_objects(model: Model, server: Server, placement: Placement) -> list[Object]:
    labels = {"app.kubernetes.io/name": placement.name, "app.kubernetes.io/component": "model-server"}
    metadata = {"name": placement.name, "labels": labels}
    if placement.namespace:
        metadata["namespace"] = placement.namespace
    # A pod sees no change to a file that is mounted by itself, so a change has to replace the pod.
    annotations = {"enginebuild.dev/digest": model.manifest.digest, "enginebuild.dev/config": key_of(server.files)}
    deployment = {
        "replicas": 1,
        "progressDeadlineSeconds": _START_SECONDS,
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": _pod(model, server, placement),
        },
    }
    ports = [{"name": name, "port": port, "targetPort": name} for name, port in server.ports.items()]
    data = {PurePosixPath(path).name: text for path, text in server.files.items()}
    return [
        *([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}] if data else []),
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": ports}},
    ]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # kubectl takes words such as y and 1e3 for booleans and numbers, where PyYAML sees no need for quotes.
        style = "|" if "\n" in data else None if _PLAIN.fullmatch(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def objects_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=200)


def _pod(model: Model, server: Server, placement: Placement) -> Object:
    ranks = model.layout.world
    if model.is_engine and (per_node := model.manifest.inputs.get("gpusPerNode", ranks)) < ranks:
        raise NegativeVerdictError(
            f"the engine's {ranks} ranks are laid out {per_node} to a node, and a Deployment's pod is on one node. "
            f"Build it with spec.gpu.perNode: {ranks}, or with fewer ranks."
        )
    probe = {"httpGet": {"path": server.ready_path, "port": "http"}, "periodSeconds": _PROBE_SECONDS}
    container: Object = _container("server", server.image, server.command) | {
        "ports": [{"name": name, "containerPort": port} for name, port in server.ports.items()],
        "resources": {"limits": {"nvidia.com/gpu": str(ranks)}},
        "startupProbe": probe | {"failureThreshold": _START_SECONDS // _PROBE_SECONDS},
        "readinessProbe": probe | {"timeoutSeconds": _PROBE_SECONDS},
    }
    # As arguments, so that the entry point of NVIDIA's images still sets up CUDA's libraries.
    container["args"] = container.pop("command")
    pod: Object = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    if placement.node_selector or model.gpu_product:
        pod["nodeSelector"] = placement.node_selector or {"nvidia.com/gpu.product": model.gpu_product}
    if placement.service_account:
        pod["serviceAccountName"] = placement.service_account
    container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    if server.files:
        pod["volumes"].append({"name": "config", "configMap": {"name": placement.name}})
        container["volumeMounts"] += [_read_only("config", path, PurePosixPath(path).name) for path in server.files]
    container["volumeMounts"].append(_read_only("artifact", placement.path, _add_artifact(pod, model, placement)))
    return pod


def _add_artifact(pod: Object, model: Model, placement: Placement) -> str:
    """Adds the volume `artifact`, and returns the artifact's folder in it."""
    uri = placement.uri
    if placement.claim:
        claim, folder = placement.claim
        pod["volumes"].append({"name": "artifact", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}})
        return folder
    if placement.image_volume:
        pod["volumes"].append({"name": "artifact", "image": {"reference": uri.removeprefix("oci://")}})
        if placement.secret:
            pod["imagePullSecrets"] = [{"name": placement.secret}]
        return tar_layers.MODELS
    _add_pull(pod, model, placement)
    return placement.name


def _add_pull(pod: Object, model: Model, placement: Placement) -> None:
    uri = placement.uri
    assert placement.pull_image
    if placement.pull_image_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in placement.pull_image_secrets]
    command = ["enginebuild", "pull", uri, placement.path, "--digest", model.manifest.digest]
    pull = _container("pull", placement.pull_image, command + ["--plain-http"] * placement.plain_http)
    pull["env"] += [{"name": key, "value": value.replace("$", "$$")} for key, value in placement.pull_variables.items()]
    pull["volumeMounts"].append({"name": "artifact", "mountPath": MODELS})
    pod["volumes"].append({"name": "artifact", "emptyDir": {}})
    if placement.secret and uri.startswith("s3:"):
        pull["envFrom"] = [{"secretRef": {"name": placement.secret}}]
    elif placement.secret:
        items = [{"key": ".dockerconfigjson", "path": "config.json"}]
        pod["volumes"].append({"name": "registry", "secret": {"secretName": placement.secret, "items": items}})
        pull["volumeMounts"].append({"name": "registry", "mountPath": _DOCKER_CONFIG, "readOnly": True})
        pull["env"].append({"name": "DOCKER_CONFIG", "value": _DOCKER_CONFIG})
    pod["initContainers"] = [pull]


def _container(name: str, image: str, command: list[str]) -> Object:
    return {
        "name": name,
        "image": image,
        # The kubelet would expand $(NAME).
        "command": [word.replace("$", "$$") for word in command],
        "env": [{"name": "HOME", "value": "/tmp"}],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _read_only(volume: str, path: str, part: str) -> Object:
    return {"name": volume, "mountPath": path, "subPath": part, "readOnly": True}
