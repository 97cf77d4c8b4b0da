"""The GPU that a rank computes on, and how much of its memory the rank may use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.modeling.group import Group


def rank_device(spec: EngineBuildSpec, world: Group) -> torch.device:
    """Every rank must call this."""
    if not spec.gpus:
        return torch.device("cpu")
    local_rank, count = world.local_rank(), torch.cuda.device_count()
    if not count:
        remedy = "Use a builder image with CUDA, or remove spec.gpu to build on CPU."
        raise BuildError(Reason.GPU_MISMATCH, "spec.gpu", "PyTorch sees no GPU.", remedy)
    device = torch.device("cuda", local_rank % count)
    torch.cuda.set_device(device)
    limit_memory(spec, device)
    return device


def limit_memory(spec: EngineBuildSpec, device: torch.device) -> None:
    """From now on, PyTorch fails an allocation that would exceed gpu.memoryLimitGiB."""
    if spec.gpu.memory_limit_gib:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min((spec.gpu.memory_limit_gib << 30) / total, 1.0), device)


def usable_memory(spec: EngineBuildSpec, device: torch.device) -> int:
    free = torch.cuda.mem_get_info(device)[0]
    return min(free, spec.gpu.memory_limit_gib << 30) if spec.gpu.memory_limit_gib else free


@contextmanager
def quick_products() -> Iterator[None]:
    """Meanwhile a GPU multiplies float32 matrices as TF32, several times faster."""
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def device_of(job: Job, world: Group) -> torch.device:
    # TensorRT-LLM finds its own GPUs. For an engine, this device is only the source's.
    if job.spec.is_engine and not torch.cuda.device_count():
        return torch.device("cpu")
    return rank_device(job.spec, world)
