"""The pod specs of a build. All pass PodSecurity `restricted`, and no MPIJob's holds credentials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from enginebuild_api.protocol.request import (
    EXTRA_CA_ENV,
    LAUNCH_COMMAND,
    PREPARE_COMMAND,
    PUBLISH_COMMAND,
    PULL_SECRETS_MOUNT,
    REFRESH_COMMAND,
    SOURCES_FOLDER,
    BuildRequest,
    credentials_folder,
    hub_token_file,
)
from enginebuild_api.resources.results import MemoryEstimate
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.publish import PUBLISH_FIELD
from enginebuild_api.resources.spec.run import Resources
from enginebuild_api.resources.spec.sources import SecretRef
from enginebuild_operator.naming import CONTAINER
from enginebuild_operator.settings import Settings

Manifest = dict[str, Any]

_SSH_PORT = 2222
_SSHD_COMMAND = ("/usr/sbin/sshd", "-De", "-f", "/etc/enginebuild/sshd_config")
_CA_MOUNT = "/var/run/enginebuild/ca"
# NVIDIA's images set this to "all", which would hand a pod the GPUs that it did not request.
_NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void"}


def prepare_pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    """Or a look-up's, which reads the same sources."""
    pod = _cpu_pod(request, image, settings, REFRESH_COMMAND if request.look_up else PREPARE_COMMAND)
    for field, origin in request.spec.sources().items():
        if origin.hugging_face and (token := origin.hugging_face.token_secret_ref):
            file = hub_token_file(field)
            secret_key = {"secretName": token.name, "items": [{"key": token.key, "path": file.name}]}
            _mount(pod, f"token-{len(pod['volumes'])}", str(file.parent), secret=secret_key)
        _mount_credentials(pod, field, origin.s3.secret_ref if origin.s3 else None)
    for index, secret in enumerate(request.spec.run.image_pull_secrets):
        # Optional, because the kubelet too pulls without a Secret that it cannot find.
        source = {"secretName": secret.name, "optional": True}
        _mount(pod, f"pull-secret-{index}", f"{PULL_SECRETS_MOUNT}/{index}", secret=source)
    return pod


def publish_pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    assert request.spec.publish
    pod = _cpu_pod(request.replace(volumes={}), image, settings, PUBLISH_COMMAND)
    _mount_credentials(pod, PUBLISH_FIELD, request.spec.publish.secret_ref)
    return pod


def _mount_credentials(pod: Manifest, field: str, secret: SecretRef | None) -> None:
    if secret:
        _mount(pod, f"credentials-{len(pod['volumes'])}", credentials_folder(field), secret={"secretName": secret.name})


def _cpu_pod(request: BuildRequest, image: str, settings: Settings, command: Sequence[str]) -> Manifest:
    """One that may reach the network outside the cluster."""
    pod = _pod(request, image, settings)
    run = request.spec.run
    resources = _resources(settings.builder.resources.prepare, run.prepare_resources)
    pod["containers"][0].update(command=list(command), resources=resources)
    pod |= _given(serviceAccountName=run.service_account_name)
    variables = {
        **request.as_env(),
        "HF_ENDPOINT": settings.hugging_face.endpoint,
        "HTTPS_PROXY": settings.proxy.https_proxy,
        "HTTP_PROXY": settings.proxy.http_proxy,
        "NO_PROXY": settings.proxy.no_proxy,
    }
    if settings.extra_ca.config_map_name:
        items = [{"key": settings.extra_ca.key, "path": "ca.crt"}]
        _mount(pod, "extra-ca", _CA_MOUNT, configMap={"name": settings.extra_ca.config_map_name, "items": items})
        variables[EXTRA_CA_ENV] = f"{_CA_MOUNT}/ca.crt"
    _add_env(pod, _given(**variables))
    return pod


def launcher_pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    pod = _rank_pod(request, image, settings)
    pod["containers"][0]["command"] = list(LAUNCH_COMMAND)
    _add_env(pod, request.as_env())
    return pod


def worker_pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    pod = _rank_pod(request, image, settings)
    # The launcher is created once the workers are ready, so ready has to mean that sshd listens.
    probe = {"tcpSocket": {"port": _SSH_PORT}, "periodSeconds": 1, "failureThreshold": 120}
    pod["containers"][0].update(command=list(_SSHD_COMMAND), startupProbe=probe)
    return pod


def with_memory_request(pod: Manifest, estimates: MemoryEstimate | None) -> Manifest:
    """Requests the estimate, unless the pod already has a request or a limit for memory."""
    container = pod["containers"][0]
    resources = container["resources"]
    if estimates and not any("memory" in resources.get(part, {}) for part in ("requests", "limits")):
        memory = f"{math.ceil(estimates.host_bytes / 2**20)}Mi"
        container["resources"] = resources | {"requests": resources.get("requests", {}) | {"memory": memory}}
    return pod


def _rank_pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    spec, pod = request.spec, _pod(request, image, settings)
    container = pod["containers"][0]
    sources = f"{request.workspace}/{SOURCES_FOLDER}"
    container["volumeMounts"].append(
        {"name": "workspace", "mountPath": sources, "subPath": SOURCES_FOLDER, "readOnly": True}
    )
    run, affinity = spec.run, spec.run.affinity and spec.run.affinity.dump()
    pod |= _given(
        nodeSelector=node_selector(spec, settings), affinity=affinity, runtimeClassName=run.runtime_class_name
    )
    shared_memory = next(volume for volume in pod["volumes"] if volume["name"] == "shm")
    shared_memory["emptyDir"] |= _given(sizeLimit=run.shared_memory)
    # The kubelet would expand $(NAME).
    container["env"] += [{"name": variable.name, "value": variable.value.replace("$", "$$")} for variable in run.env]
    if not spec.gpus:
        container["resources"] = _resources(settings.builder.resources.cpu, run.resources)
        _add_env(pod, _NO_GPUS)
        return pod
    profile = settings.gpu.profile(spec.gpu.product or "")
    resources = _resources(settings.builder.resources.gpu, run.resources)
    container["resources"] = {
        part: resources.get(part, {}) | {profile.resource_name: str(spec.ranks_per_pod)}
        for part in ("requests", "limits")
    }
    return _tolerating_gpus(pod, spec, settings)


def on_the_ranks_nodes(pod: Manifest, spec: EngineBuildSpec, settings: Settings) -> Manifest:
    """Sends a pod that takes no GPU to a node that the MPIJob's pods could have."""
    nodes = spec.run.affinity and spec.run.affinity.node_affinity
    pod |= _given(nodeSelector=node_selector(spec, settings), affinity=_given(nodeAffinity=nodes))
    return allowed_beside_gpus(pod, spec, settings)


def allowed_beside_gpus(pod: Manifest, spec: EngineBuildSpec, settings: Settings) -> Manifest:
    """Lets a pod that takes no GPU onto the nodes of the build's GPUs."""
    if not spec.gpus:
        return pod
    _add_env(pod, _NO_GPUS)
    return _tolerating_gpus(pod, spec, settings)


def _tolerating_gpus(pod: Manifest, spec: EngineBuildSpec, settings: Settings) -> Manifest:
    gpu_taint = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    profile = settings.gpu.profile(spec.gpu.product or "")
    return pod | {"tolerations": [gpu_taint, *profile.tolerations, *pod.get("tolerations", [])]}


def node_selector(spec: EngineBuildSpec, settings: Settings) -> dict[str, str]:
    """Of the MPIJob's pods. The GPU's labels win, because the artifact's key names that GPU."""
    if not (spec.gpus and spec.gpu.product):
        return spec.run.node_selector
    profiled = settings.gpu.profile(spec.gpu.product).node_selector
    return spec.run.node_selector | ({"nvidia.com/gpu.product": spec.gpu.product} if profiled is None else profiled)


def _resources(defaults: Manifest, chosen: Resources | None) -> Manifest:
    """A default request could exceed a chosen limit, so a resource takes both from one side."""
    if not chosen:
        return defaults
    named = chosen.requests | chosen.limits

    def unnamed(part: str) -> Manifest:
        return {name: amount for name, amount in defaults.get(part, {}).items() if name not in named}

    return _given(requests=unnamed("requests") | chosen.requests, limits=unnamed("limits") | chosen.limits)


def _given(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value}


def _pod(request: BuildRequest, image: str, settings: Settings) -> Manifest:
    container = {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": settings.image_pull_policy,
        "env": [],
        "volumeMounts": [],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "imagePullSecrets": [secret.dump() for secret in request.spec.run.image_pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            **_given(runAsUser=settings.run_as_user, runAsGroup=settings.run_as_user, fsGroup=settings.run_as_user),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [],
    }
    run = request.spec.run
    pod |= _given(tolerations=[item.dump() for item in run.tolerations], priorityClassName=run.priority_class_name)
    workspace = request.spec.workspace.claim_name
    _mount(pod, "workspace", request.workspace, writable=True, persistentVolumeClaim={"claimName": workspace})
    _mount(pod, "tmp", "/tmp", writable=True, emptyDir={})
    _mount(pod, "shm", "/dev/shm", writable=True, emptyDir={"medium": "Memory"})
    for index, (claim, path) in enumerate(request.volumes.items()):
        if claim == workspace:
            # The kubelet never starts a pod that has one claim as two volumes.
            _mount(pod, "workspace", path)
        else:
            _mount(pod, f"source-{index}", path, persistentVolumeClaim={"claimName": claim, "readOnly": True})
    return pod


def _add_env(pod: Manifest, variables: Mapping[str, str]) -> None:
    pod["containers"][0]["env"] += [{"name": name, "value": value} for name, value in variables.items()]


def _mount(pod: Manifest, name: str, path: str, *, writable: bool = False, **source: Manifest) -> None:
    """Mounts a volume, and adds it to the pod if its source is given."""
    if source:
        pod["volumes"].append({"name": name, **source})
    pod["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path, "readOnly": not writable})
