"""The convert stage of a quantized build. Calibration happens once, with its batches shared among the ranks."""

from pathlib import Path

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import enforce
from enginebuild_api.preflight.modelopt import check_modelopt
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_builder.checkpoint.hf_folder import check_tensors, stored_tensors
from enginebuild_builder.modeling.device import rank_device
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.quantize.progress import Progress
from enginebuild_builder.quantize.start import importing
from enginebuild_builder.system.machine import library_version


@torch.no_grad()
def quantize(job: Job, world: Group, progress: Progress) -> StageResult:
    # Prepare may not have known the image's version.
    enforce(check_modelopt(job.spec, Facts(shape=job.shape, modelopt_version=library_version("nvidia-modelopt"))))
    stored = stored_tensors(Path(job.source_dir))
    check_tensors(stored, job.shape)
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(job.spec.quantization.calibration.seed)
    device = rank_device(job.spec, world)
    with importing(device, getattr(torch, job.dtype)):
        from enginebuild_builder.quantize.model import quantize_model
    return quantize_model(job, stored, world, device, progress)


def work(rank: Rank) -> StageResult:
    rank.require_world()
    world = Group(rank.comm)
    try:
        result = quantize(rank.job, world, rank.progress)
    except torch.OutOfMemoryError:
        remedy = "Raise gpu.memoryLimitGiB if it is set, lower quantization.calibration.maxLength, or use a larger GPU."
        raise BuildError(Reason.GPU_OUT_OF_MEMORY, "spec.gpu", "quantization ran out of GPU memory.", remedy) from None
    # Ranks that write nothing sleep here, rather than spin in MPI's exit.
    world.collect(None)
    return result


if __name__ == "__main__":
    run_stage("convert", work)
