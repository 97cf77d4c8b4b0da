"""Whether the memory that the spec allows a pod is enough."""

import math
from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import MIB, estimate_memory, size_text
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.run import amount_of

HOST_MEMORY = Rule(
    "host-memory",
    "spec.run.resources.limits.memory",
    "certain",
    "A pod's memory limit holds its ranks' engines. It warns below the estimate.",
    Reason.HOST_OUT_OF_MEMORY,
)
SHARED_MEMORY = Rule(
    "shared-memory",
    "spec.run.sharedMemory",
    "inferred",
    "/dev/shm has room for the buffers of MPI and NCCL.",
    Reason.SHARED_MEMORY_TOO_SMALL,
)


def check_pod_memory(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    # To Kubernetes, zero means no limit.
    limit = amount_of(spec.run.resources.limits.get("memory", 0)) if spec.run.resources else 0
    shared = amount_of(spec.run.shared_memory or 0)
    if not (limit or shared):
        return
    estimate = estimate_memory(spec, facts.shape)
    if 0 < limit < estimate.host_bytes:
        engines = spec.ranks_per_pod * estimate.weights_bytes * spec.is_engine
        alone = f", {size_text(engines)} of it for the engines alone" if engines > limit else ""
        yield HOST_MEMORY.finding(
            f"A pod needs about {size_text(estimate.host_bytes)}{alone}, and its limit is {size_text(float(limit))}.",
            fixes=[setting("run.resources.limits.memory", _quantity(estimate.host_bytes))],
            warn=engines <= limit,
        )
    if 0 < shared < estimate.shared_memory_bytes:
        yield SHARED_MEMORY.finding(
            f"The ranks of a pod need about {size_text(estimate.shared_memory_bytes)}, not {size_text(float(shared))}.",
            fixes=[setting("run.sharedMemory", _quantity(estimate.shared_memory_bytes))],
        )


def _quantity(size: int) -> str:
    return f"{math.ceil(size / MIB)}Mi"
