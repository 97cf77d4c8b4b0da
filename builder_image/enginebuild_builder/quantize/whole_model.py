"""ModelOpt's own calibration and export, for models such as mixtures of experts that do not go layer by layer."""

import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import modelopt.torch.quantization as mtq
import torch
import transformers
from modelopt.torch.export import unified_export_hf
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.quantized import AWQ_FORMATS, group_size
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.modeling.device import limit_memory, usable_memory
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.reference.hf_files import map_tensors
from enginebuild_builder.quantize.hf_writer import SMOOTHING, HuggingFaceWriter
from enginebuild_builder.quantize.progress import Progress
from enginebuild_builder.quantize.ranges import SharedInput, shared_inputs
from enginebuild_builder.quantize.recipes import modelopt_config, share_scales

# The output layer, embeddings, convolutions, the routers of experts, and what reads images.
_NEVER = (
    *("*lm_head", "output", "*embed*", "*.wte", "*.wpe", "*.conv1d", "*.conv"),
    *("*router*", "*.gate", "*shared_expert_gate", "*vision*", "*visual*"),
)
# Of each GPU's memory. The rest is for activations.
_WEIGHTS_SHARE = 0.8


def quantize_whole(job: Job, source: Pretrained, tokens: list[Tensor], progress: Progress) -> list[FileEntry]:
    """On one rank, with the model spread over all GPUs of its pod."""
    settings, gpus = job.spec.quantization, range(torch.cuda.device_count() if job.spec.gpus else 0)
    room = {}
    for gpu in gpus:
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
    placement = {"device_map": "auto", "max_memory": room} if room else {}
    model = source.model(dtype=getattr(torch, job.dtype), **placement)

    def feed(_: object) -> None:
        for number, batch in enumerate(tokens):
            progress("Calibrating", number, len(tokens), "batches")
            model.base_model(input_ids=batch.to(model.device), use_cache=False)

    excluded = [
        f"{name}.*{kind}_quantizer*" for name in (*_NEVER, *settings.exclude_modules) for kind in ("weight", "input")
    ]
    config = modelopt_config(settings.format, group_size(job.spec, job.shape), settings.kv_cache, excluded)
    probe = torch.zeros(1, 2, dtype=torch.long, device=model.device)
    smoothed = settings.format in AWQ_FORMATS
    inputs = shared_inputs(model, lambda: model(input_ids=probe, use_cache=False).logits) if smoothed else []
    mtq.quantize(model, config, feed if tokens else None)
    writer = HuggingFaceWriter(job, torch.device("cpu"))
    norms, moved = _move_smoothing(writer, inputs)
    with tempfile.TemporaryDirectory(dir=job.checkpoint_dir) as scratch:
        exported = {name: tensor for name, tensor in _export(model, scratch).items() if name not in moved}
        _write(writer, exported, norms, f"{model.base_model_prefix}.")
        return writer.finish()


def _move_smoothing(writer: HuggingFaceWriter, inputs: list[SharedInput]) -> tuple[dict[str, Tensor], set[str]]:
    """The tensors of the norms that have taken it, and the names of those that it has left. Experts keep theirs."""
    norms: dict[str, Tensor] = {}
    moved: set[str] = set()
    for shared in inputs:
        linears: dict[str, Any] = shared.linears
        names = [name for name, each in linears.items() if each.weight_quantizer.is_enabled and ".experts." not in name]
        if names:
            share_scales(shared := shared.only(names))
            if (norm := writer.move_smoothing(shared)) is not None:
                norms |= norm
                moved |= {f"{name}.{SMOOTHING}" for name in names}
    return norms, moved


def _export(model: Any, folder: str) -> dict[str, Tensor]:
    # The exporter would copy the source's other files, and refuses generation settings that servers accept.
    model.config._name_or_path, model.generation_config = "", transformers.GenerationConfig()
    # It would also fold smoothing into a norm that a router reads.
    with patch.object(unified_export_hf, "fuse_prequant_layernorm"):
        unified_export_hf.export_hf_checkpoint(model, export_dir=folder)
    return map_tensors(Path(folder))


def _write(writer: HuggingFaceWriter, exported: dict[str, Tensor], norms: dict[str, Tensor], prefix: str) -> None:
    """The export's quantized weights and scales, and the source's own copy of all else."""
    # A source may have been saved without the prefix of its base model.
    stored = {prefix + name if prefix + name in exported else name: name for name in writer.source}
    changed = norms | {
        name: tensor
        for name, tensor in exported.items()
        if tensor.element_size() == 1 or (name not in stored and "_scale" in name.rpartition(".")[2])
    }
    for name, tensor in changed.items():
        writer.gather({name: tensor})
    for name, source_name in stored.items():
        # The exporter splits a tensor that holds all of a layer's experts.
        split = len(writer.source[source_name].shape) == 3 and name not in exported
        if name not in changed and not (split and f"{name.rpartition('.')[0]}.0.down_proj.weight" in changed):
            writer.gather({name: writer.unquantized(source_name)})
