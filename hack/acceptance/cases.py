"""Which examples a cluster can run, and what their endings mean. Nothing here talks to the cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from enginebuild_api.errors import Reason
from enginebuild_api.hardware.gpus import GIB, look_up
from enginebuild_api.resources.build import GROUP, EngineBuild, parse_build
from enginebuild_cli.documents import read_builds
from hack.cluster.builds import condition
from hack.cluster.cluster import Json
from hack.cluster.shell import ROOT, ClusterError

MIN_MEMORY = f"{GROUP}/min-gpu-memory-gib"
# From prepare, these say that the GPUs or the files are lacking, and nothing about the product.
_NOT_RUNNABLE = (Reason.UNSUPPORTED_GPU, Reason.GPU_OUT_OF_MEMORY, Reason.SOURCE_NOT_FOUND)


@dataclass(frozen=True)
class Gpus:
    product: str
    total: int
    # None leaves it to the chart.
    per_node: int | None = None


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Literal["Passed", "Failed", "Skipped"]
    message: str
    status: Json = field(default_factory=dict)
    log: str = ""


def workloads(patterns: Sequence[str] = ("*",)) -> list[EngineBuild]:
    """The smallest first, so that a fault that all share shows soon."""
    paths = [*sorted((ROOT / "examples/workloads").glob("*.yaml")), ROOT / "examples/dit.yaml"]
    builds = [build for path in paths for build in read_builds(str(path))]
    for pattern in patterns:
        if not any(fnmatchcase(build.metadata.name, pattern) for build in builds):
            raise ClusterError(f"no workload matches {pattern}: {', '.join(build.metadata.name for build in builds)}")
    chosen = [build for build in builds if any(fnmatchcase(build.metadata.name, pattern) for pattern in patterns)]
    return sorted(chosen, key=lambda build: (not build.spec.weightless, not build.metadata.name.startswith("llama")))


def find_gpus(nodes: Sequence[Json], product: str | None, total: int | None) -> Gpus:
    """The named product, or else the one that the cluster has most of."""
    counts = defaultdict(list)
    for node in nodes:
        label = node["metadata"].get("labels", {}).get("nvidia.com/gpu.product")
        count = int(node["status"].get("allocatable", {}).get("nvidia.com/gpu", 0))
        if label and count and not node["spec"].get("unschedulable"):
            counts[label].append(count)
    product = product or max(counts, key=lambda label: sum(counts[label]), default=None)
    if product and product in counts:
        return Gpus(product, total or sum(counts[product]), max(counts[product]))
    if product and total:
        return Gpus(product, total)
    raise ClusterError(
        f"no node has {product or 'a GPU'} by its nvidia.com/gpu.product label. "
        "For a GPU profile or a pool that is scaled to zero, give --gpu and --gpus"
    )


def why_skipped(build: EngineBuild, gpus: Gpus) -> str | None:
    """What prepare cannot tell."""
    if build.spec.ranks > gpus.total:
        return f"It needs {build.spec.ranks} GPUs, and there are {gpus.total}."
    needed, gpu = int((build.metadata.annotations or {}).get(MIN_MEMORY, 0)), look_up(gpus.product)
    if gpu and gpu.memory_bytes < needed * GIB:
        return f"It needs {needed} GiB on each GPU, and {gpus.product} has {gpu.memory_bytes // GIB}."
    return None


def adapted(build: EngineBuild, gpus: Gpus, namespace: str, claim: str, more: Json) -> Json:
    """The example for this cluster. `more` replaces whole fields of its spec."""
    spec = _on_claim(build.spec.model_dump(mode="json", exclude_unset=True), claim) | more
    spec["gpu"] = {"product": gpus.product} | ({"perNode": gpus.per_node} if gpus.per_node else {})
    metadata = {"name": f"acceptance-{build.metadata.name}", "namespace": namespace}
    resource = {"apiVersion": build.api_version, "kind": build.kind, "metadata": metadata, "spec": spec}
    parse_build(resource)
    return resource


def judge(name: str, finished: Json) -> Outcome:
    status, ready = finished["status"], condition(finished, "Ready")
    message, validation = f"{ready['reason']}: {ready['message']}", status.get("validation", {})
    if ready["status"] == "True":
        if (validation.get("result"), validation.get("runtime")) == ("Passed", "tensorrt-llm"):
            return Outcome(name, "Passed", message, status)
        return Outcome(name, "Failed", "It is Ready, but TensorRT-LLM never ran it.", status)
    in_prepare = status.get("attempts", [{}])[-1].get("job", {}).get("role") == "prepare"
    return Outcome(name, "Skipped" if in_prepare and ready["reason"] in _NOT_RUNNABLE else "Failed", message, status)


def _on_claim(value: Any, claim: str) -> Any:
    if isinstance(value, dict):
        return {key: claim if key == "claimName" else _on_claim(item, claim) for key, item in value.items()}
    return [_on_claim(item, claim) for item in value] if isinstance(value, list) else value
