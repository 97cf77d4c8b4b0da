"""The GPU that a rank computes on, and how much of its memory the rank may use."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch.nn import functional

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.modeling.group import Group


def rank_device(spec: EngineBuildSpec, world: Group) -> torch.device:
    """Every rank must call this."""
    # An image can turn it on for every product, with TORCH_ALLOW_TF32_CUBLAS_OVERRIDE. That spoils rotary angles.
    torch.backends.cuda.matmul.allow_tf32 = False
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


def spare_memory(device: torch.device, needed: int) -> int:
    """What a GPU can hold beside `needed` more bytes, below its peak so far and in half of what is left."""
    if device.type != "cuda":
        return 0
    (free, total), held = torch.cuda.mem_get_info(device), torch.cuda.memory_allocated(device)
    left = min(free, int(torch.cuda.get_per_process_memory_fraction(device) * total) - held)
    return max(min(torch.cuda.max_memory_allocated(device) - held - needed, (left - needed) // 2), 0)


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


@contextmanager
def warming_up(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Meanwhile the GPU's libraries load."""
    with ThreadPoolExecutor(1) as thread:
        warming = thread.submit(_warm_up, device, dtype)
        yield
        warming.result()


def _warm_up(device: torch.device, dtype: torch.dtype) -> None:
    """CUDA loads each library and kernel when it is first used."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        values = torch.ones(1, 8, 128, 128, dtype=dtype, device=device)
        functional.scaled_dot_product_attention(values, values, values, is_causal=True)
        functional.linear(values, values[0, 0])
        functional.silu(torch.cat([-values, values * values])).float().pow(2).mean(-1).add(1).rsqrt()
