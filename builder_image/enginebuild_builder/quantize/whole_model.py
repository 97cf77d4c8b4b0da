"""ModelOpt's own calibration and export, for models such as mixtures of experts that do not go layer by layer."""

import tempfile
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import torch
import transformers
from modelopt.torch.export import unified_export_hf
from torch import Tensor

from enginebuild_api.resources.spec.quantization import Quantization
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.quantize.chooser import Chooser
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.linear import SMOOTHING
from enginebuild_builder.quantize.recipes import modelopt_config, share_scales
from enginebuild_builder.quantize.shared_inputs import SharedInput, shared_inputs
from enginebuild_builder.system.progress import Reporter

# The output layer, embeddings, convolutions, the routers of experts, and what reads images.
_NEVER = (
    *("*lm_head", "output", "*embed*", "*.wte", "*.wpe", "*.conv1d", "*.conv"),
    *("*router*", "*.gate", "*shared_expert_gate", "*vision*", "*visual*"),
)


def quantize_whole(
    model: Any,
    tokens: list[Tensor],
    chooser: Chooser,
    writer: HuggingFaceWriter,
    settings: Quantization,
    progress: Reporter,
) -> None:
    def feed(_: object) -> None:
        for number, batch in enumerate(tokens):
            progress("Calibrating", number, len(tokens), "batches")
            model.base_model(input_ids=batch.to(model.device), use_cache=False)

    excluded = [
        f"{name}.*{kind}_quantizer*" for name in (*_NEVER, *settings.exclude_modules) for kind in ("weight", "input")
    ]
    config = modelopt_config(chooser.scheme, chooser.group_size, settings.kv_scheme.numbers, excluded)
    probe = torch.zeros(1, 2, dtype=torch.long, device=model.device)
    inputs = shared_inputs(model, lambda: model(input_ids=probe, use_cache=False).logits) if chooser.scheme.awq else []
    mtq.quantize(model, config, feed if tokens else None)
    norms, moved = _move_smoothing(chooser, inputs)
    with tempfile.TemporaryDirectory(dir=writer.folder) as scratch:
        _write(writer, {name: tensor for name, tensor in _export(model, scratch).items() if name not in moved}, norms)


def _move_smoothing(chooser: Chooser, inputs: list[SharedInput]) -> tuple[dict[str, Tensor], set[str]]:
    """The tensors of the norms that have taken it, and the names of those that it has left. Experts keep theirs."""
    norms: dict[str, Tensor] = {}
    moved: set[str] = set()
    for shared in inputs:
        linears: dict[str, Any] = shared.linears
        names = [name for name, each in linears.items() if each.weight_quantizer.is_enabled and ".experts." not in name]
        if names:
            share_scales(shared := shared.only(names))
            if (norm := chooser.move_smoothing(shared)) is not None:
                norms |= norm
                moved |= {f"{name}.{SMOOTHING}" for name in names}
    return norms, moved


def _export(model: Any, folder: str) -> dict[str, Tensor]:
    # The exporter would copy the source's other files, and refuses generation settings that servers accept.
    model.config._name_or_path, model.generation_config = "", transformers.GenerationConfig()
    # It would also fold smoothing into a norm that a router reads.
    fold, unified_export_hf.fuse_prequant_layernorm = unified_export_hf.fuse_prequant_layernorm, lambda *_, **__: None
    try:
        unified_export_hf.export_hf_checkpoint(model, export_dir=folder)
    finally:
        unified_export_hf.fuse_prequant_layernorm = fold
    return TensorSource(Path(folder)).tensors()


def _write(writer: HuggingFaceWriter, exported: dict[str, Tensor], norms: dict[str, Tensor]) -> None:
    """The export's quantized weights and scales, and the source's own copy of all else."""
    located = writer.source.locations(exported)
    changed = norms | {
        name: tensor
        for name, tensor in exported.items()
        if tensor.element_size() == 1 or (name not in located and "_scale" in name.rpartition(".")[2])
    }
    for name, tensor in changed.items():
        writer.gather({name: tensor})
    replaced = {at.stored for name, at in located.items() if name in changed}
    # Experts that stay unquantized stay stacked.
    for stored, name in {at.stored: at.stored if at.expert else name for name, at in located.items()}.items():
        if stored not in replaced:
            writer.copy(stored, name)
