"""Reads the job for the steps of quantizing, and writes the checkpoint's description."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import FORMATS
from enginebuild_api.planning.quantized import algorithm, group_size, rounded_at_build
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.spec import MODEL, Output
from enginebuild_builder.checkpoint.hf_config import write_description, write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANT_CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.device import limit_memory, usable_memory
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.layers import Layers
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.versions import quantization_config
from enginebuild_builder.quantize.chooser import Chooser
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter, unquantized
from enginebuild_builder.quantize.layerwise import quantize_layers
from enginebuild_builder.quantize.observer import Observer
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.whole_model import quantize_whole
from enginebuild_builder.system.machine import library_version
from enginebuild_builder.system.progress import Reporter

# Of each GPU's memory. The rest is for activations.
_WEIGHTS_SHARE = 0.8


def quantize_model(
    job: Job, source: TensorSource, world: Group, device: torch.device, progress: Reporter
) -> StageResult:
    spec, folder, dtype = job.spec, Path(job.checkpoint_dir), getattr(torch, job.dtype)
    settings, layout, is_hf = spec.quantization, spec.parallelism.layout, spec.output is Output.PYTORCH_CHECKPOINT
    pretrained = Pretrained(Path(job.source_dir), spec.model.trust_remote_code)
    tokens = calibration_tokens(job, load_tokenizer(job)) if settings.calibrated else []

    def norm_tensor(name: str) -> Tensor | None:
        # An adapter reads the norm's output too, and knows nothing of smoothing.
        return unquantized(source, name, job.dtype) if name in source.stored and not spec.lora else None

    scheme = FORMATS["none"] if rounded_at_build(spec) else settings.scheme
    chooser = Chooser(scheme, group_size(spec, job.shape), dtype, norm_tensor)
    layers = None if job.shape.experts else Layers.of(pretrained.model(), job.shape.layers, source.stored, dtype)
    writer: HuggingFaceWriter | RankWriter | None = None
    if not is_hf:
        assert layers, "preflight allows rank files only for the native families"
        shards = layout.shards_of(world.rank, world.size)
        writer = RankWriter(folder, source, job.shape, job.dtype, layout, shards, scheme, device)
    elif world.rank == 0:
        writer = HuggingFaceWriter(folder, source, job.dtype, scheme, device)
    if layers:
        room = usable_memory(spec, device) if device.type == "cuda" else 0
        sample_seed = settings.calibration.seed if scheme.awq else None
        observer = Observer(layers, tokens, job.shape.hidden_size * dtype.itemsize, room, sample_seed, world, device)
        quantize_layers(layers, observer, chooser, writer, settings, device, progress)
    elif isinstance(writer, HuggingFaceWriter):
        model = pretrained.model(dtype=dtype, **_placement(job))
        quantize_whole(model, tokens, chooser, writer, settings, progress)
    if isinstance(writer, HuggingFaceWriter):
        files, places, size = writer.finish()
        write_json(folder / QUANT_CONFIG_NAME, description := _description(job, writer.excluded()))
        write_description(job, places, size, quantization_config(description))
        return StageResult(files=files)
    if writer:
        writer.finish()
        if 0 in shards:
            names = writer.excluded(settings.exclude_modules)
            # trtllm-build matches the list with modules when it makes layers, and with tensors when it rounds.
            names += [f"{name}.weight" for name in names] * rounded_at_build(spec)
            config = checkpoint_config(job.shape, layout, job.dtype, spec.gpus_per_node)
            write_json(folder / CONFIG_NAME, config | _description(job, names))
    return StageResult()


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


def _placement(job: Job) -> dict[str, Any]:
    """Options of from_pretrained that spread a whole model over the GPUs of this pod."""
    room = {}
    for gpu in range(torch.cuda.device_count() if job.spec.gpus else 0):
        limit_memory(job.spec, torch.device("cuda", gpu))
        room[gpu] = int(_WEIGHTS_SHARE * usable_memory(job.spec, torch.device("cuda", gpu)))
    size = sum(Path(job.source_dir, name).stat().st_size for name in job.inputs[MODEL].files)
    if room and size > sum(room.values()):
        raise BuildError(
            Reason.GPU_OUT_OF_MEMORY,
            "spec.gpu",
            f"{job.shape.architecture} is quantized whole, and its {size / 2**30:.0f} GiB do not fit the "
            f"{len(room)} GPU(s) of one pod.",
            "Raise parallelism.tensor, or remove spec.gpu to build on CPU.",
        )
    return {"device_map": "auto", "max_memory": room} if room else {}
