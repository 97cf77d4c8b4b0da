"""Reads a PyTorchCheckpoint: Hugging Face's names, and for a quantized one ModelOpt's scales beside them."""

import math
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError
from enginebuild_api.formats import TILE
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.checkpoint.experts import EXPERT, OUTPUT_MATRICES
from enginebuild_builder.checkpoint.header import StoredTensor
from enginebuild_builder.checkpoint.hf_folder import QUANT_CONFIG_NAME
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.codecs import codec_of
from enginebuild_builder.modeling.quantized import (
    FLOATS,
    HUGGING_FACE,
    RANK_FILES,
    StoredQuantization,
    TensorSpec,
    tiles_by_row,
)
from enginebuild_builder.modeling.reference.config import (
    MODULES,
    SOURCE_EMBEDDING,
    SOURCE_HEAD,
    SOURCE_NORM,
    CheckpointConfig,
    read_settings,
)
from enginebuild_builder.modeling.reference.rank_files import (
    CACHE_SCALES,
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    layer_prefix,
    require_specs,
)

KEY_SCALE, VALUE_SCALE = "k_scale", "v_scale"

_FILES = "the checkpoint"
_CACHE_SCALES = {f"self_attn.k_proj.{KEY_SCALE}": CACHE_SCALES[0], f"self_attn.v_proj.{VALUE_SCALE}": CACHE_SCALES[1]}
_PARTS = {"weight": "weight", "bias": "bias"} | dict(zip(HUGGING_FACE, RANK_FILES, strict=True))

# The linear layers that TensorRT-LLM's PyTorch backend joins as it loads them.
_SETS = (
    ("q_proj", "k_proj", "v_proj"),
    ("q_proj", "k_proj"),
    ("gate_proj", "up_proj"),
    ("qkv_proj",),
    ("gate_up_proj",),
)


def read_quantization(folder: Path) -> StoredQuantization:
    path = folder / QUANT_CONFIG_NAME
    return read_settings(StoredQuantization, path, "quantization") if path.exists() else StoredQuantization()


def open_files(folder: Path) -> tuple[dict[str, StoredTensor], dict[str, Tensor]]:
    """Where each tensor is, and its mapping."""
    try:
        source = TensorSource(folder)
        return source.stored, source.mapped
    except BuildError as error:
        raise ArtifactError(error.message.removesuffix(".")) from None
    except (OSError, RuntimeError) as error:
        raise ArtifactError(f"the weights cannot be read: {error}") from None


def require_native_specs(tensors: Mapping[str, Tensor], config: CheckpointConfig, tied: bool) -> None:
    """Compares names, shapes and types with config.json, for an architecture that the reference runtime has."""
    quantization, plain = config.quantization, (config.torch_dtype, torch.float32)
    table = TensorSpec([config.vocab_size, config.hidden_size], plain)
    specs = {
        SOURCE_EMBEDDING: table,
        SOURCE_HEAD: table._replace(optional=tied),
        SOURCE_NORM: TensorSpec([config.hidden_size], plain),
    }
    for layer in (f"model.layers.{index}" for index in range(config.num_hidden_layers)):
        for name, size in config.layer_shapes(1, joined=False):
            if len(size) == 2 and quantization.quantizes(module := f"{layer}.{name.removesuffix('.weight')}"):
                specs |= quantization.specs(module, size, HUGGING_FACE)
            else:
                specs[f"{layer}.{name}"] = TensorSpec(size, plain)
        if quantization.kv_cache_quant_algo:
            specs |= {f"{layer}.{name}": TensorSpec([]) for name in _CACHE_SCALES}
    # The weights check compares the tensors of other modules, such as MTP layers, with the source's.
    modules = {name.rpartition(".")[0] for name in specs}
    require_specs(_FILES, {name: each for name, each in tensors.items() if name.rpartition(".")[0] in modules}, specs)
    require_loadable_smoothing(tensors, quantization)


def require_scales(tensors: Mapping[str, Tensor], quantization: StoredQuantization, latent: bool = False) -> None:
    """What holds for any architecture: each quantized layer has its format's scales, and no other layer has any.

    The cache of `latent` attention has no scales.
    """
    specs = {
        name: TensorSpec([] if name.endswith((KEY_SCALE, VALUE_SCALE)) else list(tensor.shape), (tensor.dtype,))
        for name, tensor in tensors.items()
        if name.rpartition(".")[2] not in (*HUGGING_FACE, "weight_scale_inv")
    }
    for name, weight in tensors.items():
        module, _, part = name.rpartition(".")
        if part != "weight" or weight.dtype in FLOATS:
            continue
        if not quantization.quantizes(module) or weight.dim() != 2:
            raise ArtifactError(f"{name} is {weight.dtype}, for which {QUANT_CONFIG_NAME} has no format")
        scheme = quantization.of(module).scheme
        rows, columns = codec_of(scheme.weights).packing
        specs |= quantization.specs(module, (len(weight) * rows, weight.shape[1] * columns), HUGGING_FACE)
        if scheme.scaling == "tile" and any(size % TILE for size in weight.shape):
            raise ArtifactError(f"{name} is not made of whole tiles")
    require_specs(_FILES, tensors, specs)
    require_loadable_smoothing(tensors, quantization)
    keys, values = (sum(name.endswith(f".{scale}") for name in tensors) for scale in (KEY_SCALE, VALUE_SCALE))
    if keys != values or bool(keys) != bool(quantization.kv_cache_quant_algo and not latent):
        raise ArtifactError(f"{keys} key and {values} value scales do not fit {QUANT_CONFIG_NAME}")


def slice_shard(tensors: Mapping[str, Tensor], config: CheckpointConfig, rank: int, tied: bool) -> dict[str, Tensor]:
    """This rank's part, under the names of a rank file."""
    layout, place, shard = config.layout, config.layout.place_of(rank), {}
    if place.pipeline == 0:
        shard[EMBEDDING] = _vocabulary_part(tensors[SOURCE_EMBEDDING], config, place.tensor)
    for old, new, axis, pieces in _modules(config, rank):
        for part, new_part in _PARTS.items():
            if (name := f"{old}.{part}") in tensors:
                piece, tensor = place.tensor * pieces // layout.tensor, tensors[name]
                if tensor.dim() == 4:
                    tensor = tiles_by_row(tensor, len(tensors[f"{old}.weight"]))
                shard[f"{new}.{new_part}"] = _piece(name, tensor, axis, piece, pieces)
    for old, new in _layers(config, rank) if config.quantization.kv_cache_quant_algo else ():
        shard |= {f"{new}.attention.{to}": tensors[f"{old}.{name}"] for name, to in _CACHE_SCALES.items()}
    if place.pipeline == layout.pipeline - 1:
        head = tensors[SOURCE_EMBEDDING if tied else SOURCE_HEAD]
        shard[FINAL_NORM] = tensors[SOURCE_NORM]
        shard[f"{HEAD}.weight"] = _vocabulary_part(head, config, place.tensor)
    return shard


def shard_config(config: CheckpointConfig, rank: int) -> CheckpointConfig:
    """With a mixed checkpoint's entries under the names that `slice_shard` gives."""
    layers = config.quantization.quantized_layers
    renamed = {new: layers[old] for old, new, *_ in _modules(config, rank) if old in layers}
    quantization = config.quantization.model_copy(update={"quantized_layers": renamed})
    return config.model_copy(update={"quantization": quantization})


def _layers(config: CheckpointConfig, rank: int) -> list[tuple[str, str]]:
    """A rank's, by their names in the files and in a rank file."""
    layers = config.layout.layers_of(config.layout.place_of(rank).pipeline, config.num_hidden_layers)
    return [(f"model.layers.{layer}", layer_prefix(index)) for index, layer in enumerate(layers)]


def _modules(config: CheckpointConfig, rank: int) -> Iterator[tuple[str, str, int | None, int]]:
    """With both names, the axis along which each is split, and into how many pieces."""
    ways = config.layout.tensor
    for old, new in _layers(config, rank):
        for renamed, module in MODULES.items():
            for source, rows in module.sources.items():
                target = f"{new}.{renamed}" + f".{source.rpartition('.')[2]}" * (len(module.sources) > 1)
                pieces = min(config.num_key_value_heads, ways) if rows == "keys" else ways
                yield f"{old}.{source}", target, module.axis, pieces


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


def joined_set(module: str, modules: Set[str]) -> list[str]:
    """Those that the loader makes one of, if this module is in any such."""
    parent = module[: module.rfind(".") + 1]
    sets = ([parent + part for part in parts] for parts in _SETS)
    return next((parts for parts in sets if module in parts and all(part in modules for part in parts)), [])


def require_loadable_smoothing(tensors: Mapping[str, Tensor], quantization: StoredQuantization) -> None:
    """Our runtimes apply each layer's own, and so would not show that a server does otherwise."""
    quantized = (name.removesuffix(".weight") for name, tensor in tensors.items() if tensor.element_size() == 1)
    modules = {module for module in quantized if quantization.of(module).scheme.awq}
    # The loader of experts has one for all of a layer's gate and up matrices, and one for the down matrices.
    shared: dict[tuple[str, bool], Tensor] = {}
    for match in filter(None, map(EXPERT.fullmatch, sorted(modules))):
        own = tensors.get(name := f"{match[0]}.{HUGGING_FACE.smoothing}", torch.ones(()))
        if not (own == shared.setdefault((match[1], match[3] in OUTPUT_MATRICES), own)).all():
            raise ArtifactError(f"the server joins {match[0]} with the other experts, and would ignore {name}")
    for module in sorted(module for module in modules if ".experts." not in module):
        name, widened = f"{module}.{HUGGING_FACE.smoothing}", quantization.of(module).scheme.widened
        if not (joined := joined_set(module, modules)):
            if name not in tensors:
                raise ArtifactError(f"the checkpoint lacks {name}, without which the server cannot load it")
            continue
        # W4A8 takes the first layer's for all of them, and W4A16 takes none.
        used = tensors.get(f"{joined[0]}.{HUGGING_FACE.smoothing}") if widened else None
        if not torch.as_tensor(tensors.get(name, 1) == (1 if used is None else used)).all():
            raise ArtifactError(f"the server joins {module} with other layers, and would ignore {name}")
