"""The convert stage of a quantized build. Calibration happens once, with its batches shared among the ranks."""

from pathlib import Path

import torch

from enginebuild_api.facts import Facts
from enginebuild_api.job import Job, StageResult
from enginebuild_api.preflight import enforce
from enginebuild_api.preflight.modelopt import check_modelopt
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec import Output
from enginebuild_builder.device import rank_device
from enginebuild_builder.hf_checkpoint import check_tensors, stored_tensors
from enginebuild_builder.machine import library_version
from enginebuild_builder.pretrained import Pretrained
from enginebuild_builder.quantize.batches import calibration_tokens
from enginebuild_builder.quantize.layers import Layers
from enginebuild_builder.quantize.layerwise import Progress, quantize_layers
from enginebuild_builder.quantize.whole_model import quantize_whole
from enginebuild_builder.runtime.group import Group
from enginebuild_builder.stages.rank import Rank, run_stage


@torch.no_grad()
def quantize(job: Job, world: Group, progress: Progress) -> StageResult:
    # Prepare may not have known the image's version.
    enforce(check_modelopt(job.spec, Facts(shape=job.shape, modelopt_version=library_version("nvidia-modelopt"))))
    stored = stored_tensors(Path(job.source_dir))
    check_tensors(stored, job.shape)
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(job.spec.quantization.calibration.seed)
    device = rank_device(job.spec, world)
    source = Pretrained(Path(job.source_dir), job.spec.model.trust_remote_code)
    tokens = calibration_tokens(job, source.tokenizer()) if job.spec.quantization.calibrated else []
    if not job.shape.experts:
        model = source.model()
        if layers := Layers.of(model, job.shape.layers, stored, getattr(torch, job.dtype)):
            return quantize_layers(job, model, layers, tokens, world, device, progress)
        del model
    assert job.spec.output is Output.PYTORCH_CHECKPOINT, "preflight allows rank files only for the native families"
    if world.rank == 0:
        quantize_whole(job, source, tokens, progress)
    return StageResult()


def work(rank: Rank) -> StageResult:
    rank.require_world()
    world = Group(rank.comm)
    try:
        result = quantize(rank.job, world, rank.progress)
    except torch.OutOfMemoryError:
        raise BuildError(
            Reason.GPU_OUT_OF_MEMORY,
            "spec.gpu: quantization ran out of GPU memory. Raise gpu.memoryLimitGiB if it is set, lower "
            "quantization.calibration.maxLength, or use a larger GPU.",
        ) from None
    # Ranks that write nothing sleep here, rather than spin in MPI's exit.
    world.collect(None)
    return result


if __name__ == "__main__":
    run_stage("convert", work)
