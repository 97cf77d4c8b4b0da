"""Reads a PyTorchCheckpoint: Hugging Face's names, and for a quantized one ModelOpt's scales beside them."""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.errors import BuildError
from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.checkpoint import hf_folder as hf_checkpoint
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.checkpoint.hf_folder import QUANT_CONFIG_NAME
from enginebuild_builder.modeling.quantized import AWQ, FLOATS, HUGGING_FACE, RANK_FILES, Form, Quantization
from enginebuild_builder.modeling.reference.joined import require_loadable_smoothing
from enginebuild_builder.modeling.reference.rank_files import (
    CACHE_SCALES,
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    CheckpointConfig,
    layer_prefix,
    read_settings,
    require_forms,
)

KEY_SCALE, VALUE_SCALE = "k_scale", "v_scale"

_FILES = "the checkpoint"
# A layer's modules: the reference runtime's name, and the axis that tensor parallelism splits.
_MODULES = {
    "input_layernorm": ("input_layernorm", None),
    "self_attn.q_proj": ("attention.qkv.q", 0),
    "self_attn.k_proj": ("attention.qkv.k", 0),
    "self_attn.v_proj": ("attention.qkv.v", 0),
    "self_attn.o_proj": ("attention.dense", 1),
    "post_attention_layernorm": ("post_layernorm", None),
    "mlp.gate_proj": ("mlp.fc", 0),
    "mlp.up_proj": ("mlp.gate", 0),
    "mlp.down_proj": ("mlp.proj", 1),
}
_CACHE_SCALES = {f"self_attn.k_proj.{KEY_SCALE}": CACHE_SCALES[0], f"self_attn.v_proj.{VALUE_SCALE}": CACHE_SCALES[1]}
_PARTS = {"weight": "weight", "bias": "bias"} | dict(zip(HUGGING_FACE, RANK_FILES, strict=True))


def map_tensors(folder: Path) -> dict[str, Tensor]:
    """Every tensor of a Hugging Face folder, mapped into memory. Only the parts that are used are read."""
    files = {tensor.path for tensor in hf_checkpoint.stored_tensors(folder).values()}
    return {name: tensor for file in sorted(files) for name, tensor in load_file(file).items()}


def read_quantization(folder: Path) -> Quantization:
    path = folder / QUANT_CONFIG_NAME
    return read_settings(Quantization, path, "quantization") if path.exists() else Quantization()


def read_tensors(folder: Path) -> dict[str, Tensor]:
    try:
        return map_tensors(folder)
    except BuildError as error:
        raise ArtifactError(error.message.removesuffix(".")) from None
    except (OSError, SafetensorError) as error:
        raise ArtifactError(f"the weights cannot be read: {error}") from None


def require_native_forms(tensors: Mapping[str, Tensor], shape: ModelShape, config: CheckpointConfig) -> None:
    """Holds names, shapes and types to config.json, for an architecture that the reference runtime has."""
    quantization, plain = config.quantization, (config.torch_dtype, torch.float32)
    forms = {hf_checkpoint.LM_HEAD: Form([shape.vocab_size, shape.hidden_size], plain, optional=True)}
    for name, size in hf_checkpoint.expected_tensors(shape):
        module = name.rpartition(".")[0]
        if len(size) == 2 and ".layers." in name and quantization.algorithm_of(module):
            forms |= {f"{module}.{part}": form for part, form in quantization.forms(size, HUGGING_FACE).items()}
        else:
            forms[name] = Form(list(size), plain)
    if quantization.kv_cache_quant_algo:
        forms |= {f"model.layers.{layer}.{name}": Form([]) for layer in range(shape.layers) for name in _CACHE_SCALES}
    # The weights check holds the tensors of other modules, such as MTP layers, to the source's.
    modules = {name.rpartition(".")[0] for name in forms}
    require_forms(_FILES, {name: each for name, each in tensors.items() if name.rpartition(".")[0] in modules}, forms)
    require_loadable_smoothing(tensors, quantization)


def require_scales(tensors: Mapping[str, Tensor], quantization: Quantization) -> None:
    """What holds for any architecture: each quantized layer has its format's scales, and no other layer has any."""
    forms = {
        name: Form([] if name.endswith((KEY_SCALE, VALUE_SCALE)) else list(tensor.shape), (tensor.dtype,))
        for name, tensor in tensors.items()
        if name.rpartition(".")[2] not in HUGGING_FACE
    }
    for name, weight in tensors.items():
        module, _, part = name.rpartition(".")
        if part != "weight" or weight.dtype in FLOATS:
            continue
        algorithm = quantization.algorithm_of(module)
        if not algorithm or weight.dim() != 2:
            raise ArtifactError(f"{name} is {weight.dtype}, for which {QUANT_CONFIG_NAME} has no format")
        size = (len(weight) * (1 + (algorithm in AWQ)), weight.shape[1] * (1 + (algorithm == "NVFP4")))
        forms |= {f"{module}.{part}": form for part, form in quantization.forms(size, HUGGING_FACE).items()}
    require_forms(_FILES, tensors, forms)
    require_loadable_smoothing(tensors, quantization)
    keys, values = (sum(name.endswith(f".{scale}") for name in tensors) for scale in (KEY_SCALE, VALUE_SCALE))
    if keys != values or bool(keys) != bool(quantization.kv_cache_quant_algo):
        raise ArtifactError(f"{keys} key and {values} value scales do not fit {QUANT_CONFIG_NAME}")


def slice_shard(tensors: Mapping[str, Tensor], config: CheckpointConfig, rank: int, tied: bool) -> dict[str, Tensor]:
    """This rank's part, under the names of a rank file."""
    layout, place, shard = config.layout, config.layout.place_of(rank), {}
    if place.pipeline == 0:
        shard[EMBEDDING] = _vocabulary_part(tensors[hf_checkpoint.EMBEDDING], config, place.tensor)
    for index, layer in enumerate(layout.layers_of(place.pipeline, config.num_hidden_layers)):
        old, new = f"model.layers.{layer}", layer_prefix(index)
        for module, (renamed, axis) in _MODULES.items():
            has_kv_heads = renamed.endswith((".k", ".v"))
            pieces = min(config.num_key_value_heads, layout.tensor) if has_kv_heads else layout.tensor
            for part, new_part in _PARTS.items():
                if (name := f"{old}.{module}.{part}") in tensors:
                    piece = place.tensor * pieces // layout.tensor
                    shard[f"{new}.{renamed}.{new_part}"] = _piece(name, tensors[name], axis, piece, pieces)
        if config.quantization.kv_cache_quant_algo:
            shard |= {f"{new}.attention.{to}": tensors[f"{old}.{name}"] for name, to in _CACHE_SCALES.items()}
    if place.pipeline == layout.pipeline - 1:
        head = tensors[hf_checkpoint.EMBEDDING if tied else hf_checkpoint.LM_HEAD]
        shard[FINAL_NORM] = tensors[hf_checkpoint.FINAL_NORM]
        shard[f"{HEAD}.weight"] = _vocabulary_part(head, config, place.tensor)
    return shard


def _piece(name: str, tensor: Tensor, axis: int | None, piece: int, pieces: int) -> Tensor:
    """A vector runs along the outputs, except for the one that smooths the inputs."""
    if tensor.dim() == 1:
        axis = 0 if axis == int(name.endswith(HUGGING_FACE.smoothing)) else None
    if axis is None or tensor.dim() == 0 or tensor.shape == (1,):
        return tensor
    if axis == 1 and name.endswith(".weight_scale") and tensor.shape[1] % pieces:
        # A group of weights lies across two ranks. Smaller groups with its scale mean the same.
        tensor = tensor.repeat_interleave(pieces // math.gcd(tensor.shape[1], pieces), dim=1)
    if tensor.shape[axis] % pieces:
        raise ArtifactError(f"{name}, of shape {list(tensor.shape)}, cannot be split over {pieces} ranks")
    return tensor.chunk(pieces, axis)[piece]


def _vocabulary_part(whole: Tensor, config: CheckpointConfig, piece: int) -> Tensor:
    rows = config.per_rank(len(whole))
    part = whole[piece * rows : (piece + 1) * rows]
    return part if len(part) == rows else torch.nn.functional.pad(part, (0, 0, 0, rows - len(part)))
