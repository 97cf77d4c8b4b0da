"""Reads a rankN.safetensors, and compares its tensors' names, shapes and types with config.json."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.rotary import TABLE
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.quantized import RANK_FILES, TensorSpec
from enginebuild_builder.modeling.reference.config import ROUTER, CheckpointConfig

EMBEDDING = "transformer.vocab_embedding.weight"
FINAL_NORM = "transformer.ln_f.weight"
HEAD = "lm_head"
# An attention layer's scales for keys, for values, and for both.
CACHE_SCALES = ("k_cache_scaling_factor", "v_cache_scaling_factor", "kv_cache_scaling_factor")
# A stack has one of each for all its experts.
SHARED_BY_EXPERTS = (RANK_FILES.input_scale, RANK_FILES.smoothing)


def layer_prefix(index: int) -> str:
    """Every pipeline stage numbers its layers from 0."""
    return f"transformer.layers.{index}"


def shard_name(layout: Layout, rank: int) -> str:
    """Not the converter's function, so that a file which it misnames is found missing."""
    return f"rank{layout.shard_of(rank)}.safetensors"


def read_shard(folder: Path, config: CheckpointConfig, rank: int) -> dict[str, Tensor]:
    """Maps this rank's file, and returns its weights."""
    file = shard_name(config.layout, rank)
    try:
        tensors = load_file(folder / file)
    except FileNotFoundError:
        raise ArtifactError(f"{file} is missing") from None
    except (OSError, SafetensorError) as error:
        raise ArtifactError(f"{file} cannot be read: {error}") from None
    require_specs(file, tensors, _shard_specs(config, rank))
    tensors.pop(TABLE, None)
    return tensors


def require_specs(file: str, tensors: Mapping[str, Tensor], specs: Mapping[str, TensorSpec]) -> None:
    for name, (shape, dtypes, optional) in specs.items():
        if (tensor := tensors.get(name)) is None:
            if optional:
                continue
            raise ArtifactError(f"{file} lacks {name}")
        if list(tensor.shape) != shape and (shape or tensor.numel() != 1):
            raise ArtifactError(f"{file}: {name} has shape {list(tensor.shape)}, not {shape}")
        if tensor.dtype not in dtypes:
            raise ArtifactError(f"{file}: {name} is {tensor.dtype}, not {str(dtypes[0]).removeprefix('torch.')}")
    if unknown := tensors.keys() - specs.keys():
        raise ArtifactError(f"{file} holds {min(unknown)}, which config.json has no place for")


def _shard_specs(config: CheckpointConfig, rank: int) -> dict[str, TensorSpec]:
    quantization = config.quantization
    specs = {TABLE: TensorSpec([1, config.max_position_embeddings, config.head_size], (torch.float32,), optional=True)}
    for name, shape in _shard_shapes(config, rank).items():
        module = name.rpartition(".")[0]
        is_linear = len(shape) > 1 and ".layers." in name
        if module.endswith(ROUTER):
            specs[name] = TensorSpec(shape, (torch.float32,))
        elif is_linear and quantization.quantizes(module) and not quantization.rounded_at_load:
            found = quantization.specs(module, shape[-2:], RANK_FILES)
            specs |= _stacked(found, shape[0]) if len(shape) == 3 else found
        else:
            specs[name] = TensorSpec(shape, (config.torch_dtype,))
        if quantization.kv_cache_quant_algo and module.endswith(".qkv"):
            attention = module.removesuffix(".qkv")
            specs |= {f"{attention}.{part}": TensorSpec([], optional=part != CACHE_SCALES[-1]) for part in CACHE_SCALES}
    return specs


def _stacked(specs: Mapping[str, TensorSpec], experts: int) -> dict[str, TensorSpec]:
    return {
        name: spec if name.endswith(SHARED_BY_EXPERTS) else spec._replace(shape=[experts, *(spec.shape or [1])])
        for name, spec in specs.items()
    }


def _shard_shapes(config: CheckpointConfig, rank: int) -> dict[str, list[int]]:
    layout, hidden = config.layout, config.hidden_size
    stage = layout.place_of(rank).pipeline
    vocabulary, layer = config.per_rank(config.vocab_size), dict(config.layer_shapes(layout.tensor, joined=True))
    shapes = {}
    if stage == 0:
        shapes[EMBEDDING] = [vocabulary if config.use_parallel_embedding else config.vocab_size, hidden]
    for index in range(len(layout.layers_of(stage, config.num_hidden_layers))):
        shapes |= {f"{layer_prefix(index)}.{name}": shape for name, shape in layer.items()}
    if stage == layout.pipeline - 1:
        shapes |= {FINAL_NORM: [hidden], f"{HEAD}.weight": [vocabulary, hidden]}
    return shapes
