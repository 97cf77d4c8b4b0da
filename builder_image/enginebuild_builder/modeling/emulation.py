"""A PyTorchCheckpoint as a streamed transformers model that rounds where a server's kernels would.

transformers would ignore ModelOpt's scales without a word, so it gets the weights that they stand for.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from enginebuild_api.errors import BuildError
from enginebuild_api.formats import Format, Numbers
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.codecs import codec_of
from enginebuild_builder.modeling.experts import Experts, Stage
from enginebuild_builder.modeling.kv_cache import attention_of, tap
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.quantized import HUGGING_FACE, Matrix, StoredQuantization, read_matrix, spelling_of
from enginebuild_builder.modeling.reference.hf_files import KEY_SCALE, VALUE_SCALE
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.modeling.weights import Packed, Weights

_HOST = torch.device("cpu")


def emulated(
    job: Job, tensors: Mapping[str, Tensor], quantization: StoredQuantization, device: torch.device, dtype: torch.dtype
) -> StreamedModel:
    folder = Path(job.artifact_dir)
    try:
        outline = Pretrained(folder, job.shape, job.spec.model.trust_remote_code).outline(dtype)
        if job.spec.quantization.enabled:
            weights = Weights(tensors, _packed(tensors, quantization, outline), device, dtype)
        else:
            weights = Weights.of(TensorSource(folder), device, dtype)
        model = StreamedModel(outline, job.shape.layers, weights)
    except BuildError as error:
        raise ArtifactError(error.message.removesuffix(".")) from None
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise ArtifactError(f"transformers cannot load the checkpoint: {error}") from None
    for name, module in model.linears().items():
        scheme = quantization.of(name).scheme
        if _rounds_inputs(scheme) and (matrix := read_matrix(tensors, name, scheme, HUGGING_FACE, _HOST)):
            module.register_forward_pre_hook(partial(_enters, _for_inputs(matrix, device)))
    for experts in (layer.experts for layer in model.layers if layer.experts):
        if _rounds_inputs(scheme := quantization.of(experts.stored.module).scheme):
            _round_for_experts(experts, tensors, scheme, device)
    if numbers := quantization.kv_scheme.numbers:
        scales = _cache_scales(model, tensors)
        for layer in model.layers:
            # Latent attention stores no scale, and loaders take 1.
            tap(model, layer, partial(_as_cached, numbers, scales.get(layer.index, torch.ones(())).to(device)))
    return model


def _rounds_inputs(scheme: Format) -> bool:
    return bool(scheme.inputs) or scheme.dynamic_inputs


def _packed(tensors: Mapping[str, Tensor], quantization: StoredQuantization, outline: nn.Module) -> dict[str, Packed]:
    """A module that holds its weight as [inputs, outputs] is stored as the others are, and is turned back."""
    turned = {
        name.removeprefix(f"{outline.base_model_prefix}.")
        for name, each in outline.named_modules()
        if isinstance(each, Conv1D)
    }
    found = {}
    for name, weight in tensors.items():
        module, _, kind = name.rpartition(".")
        if kind == "weight" and weight.element_size() == 1 and (scheme := quantization.of(module).scheme).weights:
            kinds = ("weight", *spelling_of(module, scheme, HUGGING_FACE))
            parts = {name: name for name in (f"{module}.{each}" for each in kinds) if name in tensors}
            shape = [size * each for size, each in zip(weight.shape, codec_of(scheme.weights).packing, strict=True)]
            turn = module.removeprefix(f"{outline.base_model_prefix}.") in turned
            found[name] = Packed(tuple(shape[::-1] if turn else shape), parts, partial(_values, module, scheme, turn))
    return found


def _values(module: str, scheme: Format, turn: bool, parts: Mapping[str, Tensor]) -> Tensor:
    matrix = read_matrix(parts, module, scheme, HUGGING_FACE, parts[f"{module}.weight"].device)
    assert matrix
    values = matrix.smoothed(matrix.values_in_use())
    return values.T if turn else values


def _for_inputs(matrix: Matrix, device: torch.device) -> Matrix:
    """With only what rounding an input takes on the device."""
    scale, smoothing = (None if each is None else each.to(device) for each in (matrix.input_scale, matrix.smoothing))
    return replace(matrix, input_scale=scale, smoothing=smoothing)


def _round_for_experts(experts: Experts, tensors: Mapping[str, Tensor], scheme: Format, device: torch.device) -> None:
    """The loader gives all of a layer's experts the largest of their input scales."""
    names = [[name.removesuffix(".weight") for name in experts.stored.names(each)] for each in range(experts.number)]
    stages: dict[Stage, list[str]] = {
        "in": [name for each in names for name in each[:-1]],
        "out": [each[-1] for each in names],
    }
    matrices: dict[Stage, Matrix] = {}
    for stage, modules in stages.items():
        if (matrix := read_matrix(tensors, modules[0], scheme, HUGGING_FACE, _HOST)) is None:
            return
        if matrix.input_scale is not None:
            scales = [tensors[f"{module}.{HUGGING_FACE.input_scale}"].float().reshape(()) for module in modules]
            matrix = replace(matrix, input_scale=torch.stack(scales).max())
        matrices[stage] = _for_inputs(matrix, device)
    experts.on_input = lambda stage, inputs: _rounded(matrices[stage], inputs)


def _enters(matrix: Matrix, _: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
    return _rounded(matrix, args[0])


def _rounded(matrix: Matrix, inputs: Tensor) -> Tensor:
    """The smoothing is already in the weight."""
    rounded = matrix.rounded_inputs(_widened(inputs))
    return (rounded if matrix.smoothing is None else rounded / matrix.smoothing).to(inputs.dtype)


def _cache_scales(model: StreamedModel, tensors: Mapping[str, Tensor]) -> dict[int, Tensor]:
    """By layer. TensorRT-LLM finds them in the layer's attention, and uses the larger for both keys and values."""
    unread, scales = {name for name in tensors if name.endswith((KEY_SCALE, VALUE_SCALE))}, {}
    for layer in model.layers:
        inside = (name for name in layer.linears() if name.startswith(f"{attention_of(layer)}."))
        stored = (model.stored_module(layer, name) or f"{layer.path}.{name}" for name in inside)
        for parent in {name.rpartition(".")[0] for name in stored}:
            if unread.issuperset(names := (f"{parent}.k_proj.{KEY_SCALE}", f"{parent}.v_proj.{VALUE_SCALE}")):
                unread.difference_update(names)
                scales[layer.index] = torch.stack([tensors[name].float().reshape(()) for name in names]).max()
    if unread:
        raise ArtifactError(f"{min(unread)} is not where a loader looks for it")
    return scales


def _as_cached(numbers: Numbers, scale: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    rounded = codec_of(numbers).round
    return rounded(_widened(keys), scale).to(keys.dtype), rounded(_widened(values), scale).to(values.dtype)


def _widened(values: Tensor) -> Tensor:
    """Rounding would clip an infinity, and so hide the overflow."""
    return values.float().nan_to_num(torch.nan, torch.nan, torch.nan)
