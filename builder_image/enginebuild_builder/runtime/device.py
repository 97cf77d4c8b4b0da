"""The device that a rank computes on."""

import torch

from enginebuild_api.job import Job
from enginebuild_api.spec import Output
from enginebuild_builder.device import rank_device
from enginebuild_builder.runtime.group import Group


def device_of(job: Job, world: Group) -> torch.device:
    # TensorRT-LLM finds its own GPUs. For an engine, this device is only the source's.
    if job.spec.output is Output.TENSORRT_ENGINE and not torch.cuda.device_count():
        return torch.device("cpu")
    return rank_device(job.spec, world)
