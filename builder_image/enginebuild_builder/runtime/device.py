"""The device that a rank computes on."""

import torch

from enginebuild_api.job import Job
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec import Output
from enginebuild_builder.runtime.group import Group


def device_of(job: Job, world: Group) -> torch.device:
    if not job.spec.gpus:
        return torch.device("cpu")
    local_rank = world.local_rank()
    if count := torch.cuda.device_count():
        torch.cuda.set_device(local_rank % count)
        return torch.device("cuda", local_rank % count)
    if job.spec.output is Output.TENSORRT_ENGINE:
        # TensorRT-LLM finds its own GPUs. This device is only the source's.
        return torch.device("cpu")
    raise BuildError(
        Reason.GPU_MISMATCH, "spec.gpu.product: PyTorch sees no GPU. Use the GPU image, or unset it to build on CPU."
    )
