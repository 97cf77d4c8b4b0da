"""Calibrates, quantizes and writes a model one decoder layer at a time. The ranks share the calibration batches."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.quantized import AWQ_FORMATS, is_excluded
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import Output
from enginebuild_builder.modeling.device import usable_memory
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.layers import Layers
from enginebuild_builder.quantize.progress import Progress
from enginebuild_builder.quantize.ranges import Meter, SharedInput, shared_inputs
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.recipes import kv_scales
from enginebuild_builder.quantize.writer import CalibratedLayer, Writer

# AWQ tries eleven scalings of each linear module, on this many of the tokens.
AWQ_TOKENS = 8192
# The batches stay on the GPU between layers if they take at most this share of its memory.
_BATCHES_SHARE = 0.25


def quantize_layers(
    job: Job, model: Any, layers: Layers, tokens: list[Tensor], world: Group, device: torch.device, progress: Progress
) -> StageResult:
    settings = job.spec.quantization
    meter = _meter(job, layers, tokens, world, device)
    writer = _writer(job, layers.path, world, device)
    probe = layers.probe().to(device)
    unquantized = {name for name, module in model.named_modules() if isinstance(module, nn.Linear | nn.Embedding)}
    for index, module in layers.on(device):
        progress("Quantizing", index, job.shape.layers, "layers")
        path = f"{layers.path}.{index}"
        found = shared_inputs(module, partial(probe.advance, module, index, device))
        inputs = [each.only(names) for each in found if (names := _to_quantize(job, path, each))]
        unquantized -= {f"{path}.{name}" for each in inputs for name in each.linears}
        scales = None
        if settings.calibrated:
            kv_peaks = meter.measure(module, index, inputs, kv_cache=settings.kv_cache != "none")
            scales = None if settings.kv_cache == "none" else kv_scales(_seen(kv_peaks, job), settings.kv_cache)
        if writer:
            writer.add(CalibratedLayer(index, path, module, inputs, scales))
    progress("Writing the last files", job.shape.layers, job.shape.layers, "layers")
    return StageResult(files=writer.finish(sorted(unquantized)) if writer else [])


def _writer(job: Job, layers_path: str, world: Group, device: torch.device) -> Writer | None:
    if job.spec.output is Output.PYTORCH_CHECKPOINT:
        return None if world.rank else HuggingFaceWriter(job, device, layers_path)
    return RankWriter(job, device, job.spec.parallelism.layout.shards_of(world.rank, world.size))


def _meter(job: Job, layers: Layers, tokens: list[Tensor], world: Group, device: torch.device) -> Meter:
    mine = range(world.rank, len(tokens), world.size)
    size = sum(tokens[number].numel() for number in mine) * job.shape.hidden_size * getattr(torch, job.dtype).itemsize
    fits = device.type == "cuda" and size <= _BATCHES_SHARE * usable_memory(job.spec, device)
    batches = {number: layers.enter(tokens[number]).to(device if fits else torch.device("cpu")) for number in mine}
    return Meter(batches, _samples(job, tokens), world, device)


def _samples(job: Job, tokens: list[Tensor]) -> dict[int, Tensor]:
    """For each batch, the positions of its tokens in AWQ's sample."""
    if job.spec.quantization.format not in AWQ_FORMATS:
        return {}
    sizes = [batch.numel() for batch in tokens]
    generator = torch.Generator().manual_seed(job.spec.quantization.calibration.seed)
    chosen = torch.randperm(sum(sizes), generator=generator) < AWQ_TOKENS
    return {number: part.nonzero()[:, 0] for number, part in enumerate(chosen.split(sizes))}


def _to_quantize(job: Job, path: str, shared: SharedInput) -> list[str]:
    settings = job.spec.quantization
    excluded = [name for name in shared.linears if is_excluded(f"{path}.{name}", settings.exclude_modules)]
    # Where attention and the MLP read one input, the runtime still keeps them apart.
    for parent in sorted({name.rpartition(".")[0] for name in excluded}):
        joined = [name for name in shared.linears if name.rpartition(".")[0] == parent]
        if not set(joined) <= set(excluded):
            names = ", ".join(f"{path}.{name}" for name in joined)
            message = f"the runtime joins {names} into one."
            raise BuildError(Reason.INVALID_SPEC, "spec.quantization.excludeModules", message, "Exclude all or none.")
    return [name for name in shared.linears if settings.format != "none" and name not in excluded]


def _seen(kv_peaks: Tensor, job: Job) -> Tensor:
    if not kv_peaks.all():
        message = f"{job.shape.architecture} shows no keys or values."
        raise BuildError(Reason.UNSUPPORTED_MODEL, "spec.quantization.kvCache", message, "Set it to none.")
    return kv_peaks
