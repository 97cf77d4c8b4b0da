"""The convert stage of a DiT: its rank files, and the VAE decoder as ONNX."""

import json
from pathlib import Path

from safetensors.torch import save

from enginebuild_api.protocol.job import StageResult
from enginebuild_api.protocol.manifest import VAE_ONNX_NAME
from enginebuild_api.resources.spec import VAE
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.shard import shard_name
from enginebuild_builder.diffusion.checkpoint import checkpoint_config, make_shard
from enginebuild_builder.diffusion.fp8 import input_ranges, quantized
from enginebuild_builder.diffusion.source import load_source
from enginebuild_builder.diffusion.tensors import is_fp8
from enginebuild_builder.diffusion.vae import VaeDecoder, export_onnx
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.stages.rank import Rank, run_stage
from enginebuild_builder.system.hashed_file import write_hashed


def convert(rank: Rank) -> StageResult:
    job, world, folder = rank.job, Group(rank.comm), Path(rank.job.checkpoint_dir)
    model, shards = job.spec.diffusion, job.spec.parallelism.tensor
    assert model
    tensors = load_source(job)
    if job.spec.quantization.format == "fp8" and not is_fp8(tensors):
        rank.progress("Calibrating on the model's own samples")
        device, settings = device_of(job, world), job.spec.quantization.calibration
        ranges = input_ranges(model, tensors, settings, device) if world.rank == 0 else None
        tensors = quantized(tensors, world.broadcast(ranges))
    rank.progress("Writing the rank files")
    files = [
        write_hashed(
            folder / shard_name(shard), [memoryview(save(make_shard(model, tensors, job.dtype, shards, shard)))]
        )
        for shard in range(world.rank, shards, world.size)
    ]
    if world.rank == 0:
        (folder / CONFIG_NAME).write_text(json.dumps(checkpoint_config(job.spec, job.dtype), indent=2) + "\n")
        rank.progress("Exporting the VAE decoder to ONNX")
        export_onnx(VaeDecoder(Path(job.inputs[VAE].folder)), model.latent_size, folder / VAE_ONNX_NAME)
    # The other ranks sleep here, rather than spin in MPI's exit.
    world.collect(None)
    return StageResult(files=files)


if __name__ == "__main__":
    run_stage("convert", convert)
