"""Reads the job for the steps of quantizing, and writes the checkpoint's description."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS
from enginebuild_api.planning.quantized import algorithm, group_size, rounded_at_build
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import MODEL, Output
from enginebuild_builder.checkpoint.header import read_header
from enginebuild_builder.checkpoint.hf_config import quantization_config, write_description, write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANT_CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.device import usable_memory
from enginebuild_builder.modeling.finite import cast_finite
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.quantize.chooser import Chooser
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.layerwise import quantize_layers
from enginebuild_builder.quantize.linear import excluded_modules
from enginebuild_builder.quantize.observer import Observer
from enginebuild_builder.quantize.outputs import HuggingFaceOutput, RankOutput, hugging_face_units
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.selection import Selection, select
from enginebuild_builder.quantize.snapshots import Snapshots
from enginebuild_builder.system.machine import library_version
from enginebuild_builder.system.progress import Reporter


def quantize_model(
    job: Job, source: TensorSource, unfinished: Path, world: Group, device: torch.device, progress: Reporter
) -> StageResult:
    """The files grow in `unfinished`, which outlasts an attempt, and are then moved to the checkpoint."""
    spec, settings, dtype = job.spec, job.spec.quantization, getattr(torch, job.dtype)
    weights, is_hf = Weights.of(source, device, dtype), spec.output is Output.PYTORCH_CHECKPOINT
    outline = Pretrained(source.folder, job.shape, spec.model.trust_remote_code).outline(dtype)
    model = StreamedModel(outline, job.shape.layers, weights)

    def norm_tensor(name: str) -> Tensor | None:
        # An adapter reads the norm's output too, and knows nothing of smoothing.
        if name not in source.stored or spec.lora:
            return None
        tensor = source.mapped[name]
        return cast_finite(name, tensor, dtype) if source.written_type(name, job.dtype) == job.dtype else tensor

    scheme = FORMATS["none"] if rounded_at_build(spec) else settings.scheme
    chooser = Chooser(scheme, group_size(spec, job.shape), dtype, norm_tensor)
    selections = [select(model, layer, scheme, chooser.group_size, settings.exclude_modules) for layer in model.layers]
    if scheme.weights:
        _require_something(job, model, selections)
    output: HuggingFaceOutput | RankOutput
    if is_hf:
        stack, turn = job.shape.family.stacked_experts, slice(world.rank, None, world.size)
        units = hugging_face_units(model, selections, stack)
        output = HuggingFaceOutput(
            model, chooser, HuggingFaceWriter(unfinished, source, weights, job.dtype, units, turn), stack
        )
    else:
        shards = spec.parallelism.layout.shards_of(world.rank, world.size)
        output = RankOutput(
            chooser, RankWriter(unfinished, weights, job.shape, spec.parallelism.layout, shards, scheme)
        )

    # Latent attention's loaders read no scale for its cache.
    cache = KV_CACHE_FORMATS["none"] if job.shape.latent_kv_size else settings.kv_scheme
    tokens, new_observer = [], None
    if scheme.calibrated or cache.numbers:
        tokens, seed = calibration_tokens(job, load_tokenizer(job)), settings.calibration.seed if scheme.awq else None
        room = usable_memory(spec, device) if device.type == "cuda" else None
        new_observer = partial(Observer, model, tokens, room, seed, world)
    size = sum(map(Tensor.numel, tokens)) * job.shape.hidden_size * dtype.itemsize
    # Without calibration, no rank waits for another.
    snapshots = Snapshots(unfinished, world.rank, world if new_observer else world.split(world.rank), size)
    quantize_layers(model, selections, new_observer, output, cache, snapshots, progress)

    files = output.writer.finish()
    world.collect(None)
    snapshots.forget()
    world.collect(None)
    if world.rank == 0:
        _complete(job, unfinished, output.writer)
    return StageResult(files=files)


def _require_something(job: Job, model: StreamedModel, selections: Sequence[Selection]) -> None:
    name = job.shape.architecture
    if job.shape.experts and not any(layer.experts for layer in model.layers):
        message = f"the experts of {name} cannot be quantized with transformers {library_version('transformers')}."
        raise BuildError(
            Reason.UNSUPPORTED_MODEL, MODEL, message, "Use a builder image with transformers 5, or no format."
        )
    if not any(each.linears or each.experts for each in selections):
        message = f"no module of {name} is left to quantize as {job.spec.quantization.format}."
        raise BuildError(Reason.INVALID_SPEC, "spec.quantization", message, "Exclude fewer modules, or use fp8.")


def _complete(job: Job, unfinished: Path, writer: HuggingFaceWriter | RankWriter) -> None:
    folder = Path(job.checkpoint_dir)
    for path in unfinished.glob("*.safetensors"):
        path.rename(folder / path.name)
    shutil.rmtree(unfinished.parent)
    if isinstance(writer, HuggingFaceWriter):
        tensors = {name: each for file in writer.names for name, each in read_header(folder / file).items()}
        write_json(folder / QUANT_CONFIG_NAME, description := _description(job, excluded_modules(tensors)))
        places, size = (
            {name: each.path.name for name, each in tensors.items()},
            sum(each.size for each in tensors.values()),
        )
        write_description(job, places, size, quantization_config(description))
        return
    spec = job.spec
    names = writer.excluded(spec.quantization.exclude_modules)
    # trtllm-build matches the list with modules when it makes layers, and with tensors when it rounds.
    names += [f"{name}.weight" for name in names] * rounded_at_build(spec)
    config = checkpoint_config(job.shape, spec.parallelism.layout, job.dtype, spec.gpus_per_node)
    write_json(folder / CONFIG_NAME, config | _description(job, names))


def _description(job: Job, excluded: list[str]) -> dict[str, Any]:
    """As ModelOpt's exporters write it."""
    asked = job.spec.quantization
    settings: dict[str, Any] = {"quant_algo": algorithm(job.spec), "kv_cache_quant_algo": asked.kv_scheme.quant_algo}
    if size := group_size(job.spec, job.shape):
        settings["group_size"] = size
        if asked.scheme.scaling == "group":
            settings |= {"has_zero_point": False, "pre_quant_scale": asked.scheme.awq}
    if asked.scheme.weights:
        settings["exclude_modules"] = sorted(excluded)
    return {"producer": {"name": "modelopt", "version": library_version("nvidia-modelopt")}, "quantization": settings}
