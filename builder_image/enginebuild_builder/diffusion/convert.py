"""Converts a DiT: its rank files, and the VAE decoder as ONNX."""

from pathlib import Path

from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.protocol.manifest import VAE_ONNX_NAME
from enginebuild_api.resources.spec import VAE
from enginebuild_builder.checkpoint.hf_config import write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.rank_layout import shard_name
from enginebuild_builder.checkpoint.writer import from_torch, write_tensors
from enginebuild_builder.diffusion.checkpoint import checkpoint_config, make_shard
from enginebuild_builder.diffusion.fp8 import input_ranges, quantized
from enginebuild_builder.diffusion.source import load_source
from enginebuild_builder.diffusion.tensors import is_fp8
from enginebuild_builder.diffusion.vae import VaeDecoder, export_onnx
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.system.progress import Reporter


def convert_dit(job: Job, world: Group, progress: Reporter) -> StageResult:
    folder, model, shards = Path(job.checkpoint_dir), job.spec.diffusion, job.spec.parallelism.tensor
    assert model
    tensors = load_source(job)
    if job.spec.quantization.enabled and not is_fp8(tensors):
        progress("Calibrating on the model's own samples")
        device, settings = device_of(job, world), job.spec.quantization.calibration
        ranges = input_ranges(model, tensors, settings, device) if world.rank == 0 else None
        tensors = quantized(tensors, world.broadcast(ranges))
    progress("Writing the rank files")
    files = [
        write_tensors(folder / shard_name(shard), from_torch(make_shard(model, tensors, job.dtype, shards, shard)))
        for shard in range(world.rank, shards, world.size)
    ]
    if world.rank == 0:
        write_json(folder / CONFIG_NAME, checkpoint_config(job.spec, job.dtype))
        progress("Exporting the VAE decoder to ONNX")
        export_onnx(VaeDecoder(Path(job.inputs[VAE].folder)), model.latent_size, folder / VAE_ONNX_NAME)
    return StageResult(files=files)
