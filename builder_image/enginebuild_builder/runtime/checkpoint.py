"""Reads TensorRT-LLM's checkpoint format: config.json, and a rankN.safetensors for each shard."""

import json
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.layout import Layout
from enginebuild_api.spec import Dtype

EMBEDDING = "transformer.vocab_embedding.weight"
FINAL_NORM = "transformer.ln_f.weight"
HEAD = "lm_head"


class ArtifactError(Exception):
    """The artifact's files cannot be run as they are."""


class RankMapping(BaseModel):
    world_size: PositiveInt = 1
    tp_size: PositiveInt = 1
    pp_size: PositiveInt = 1
    cp_size: PositiveInt = 1


class Quantization(BaseModel):
    quant_algo: None = None
    kv_cache_quant_algo: None = None


class CheckpointConfig(BaseModel):
    """The keys that decide the arithmetic. A missing one means what it would to TensorRT-LLM."""

    architecture: str
    dtype: Dtype
    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt
    head_size: PositiveInt
    intermediate_size: PositiveInt
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    position_embedding_type: Literal["rope_gpt_neox", "yarn"]
    hidden_act: str = "gelu"
    norm_epsilon: float = 1e-5
    rotary_base: PositiveFloat = 10000.0
    rotary_scaling: dict[str, Any] | None = None
    attn_bias: bool | None = None
    mlp_bias: bool = False
    use_parallel_embedding: bool = False
    embedding_sharding_dim: Literal[0] = 0
    mapping: RankMapping = RankMapping()
    quantization: Quantization = Quantization()

    @property
    def layout(self) -> Layout:
        return Layout(self.mapping.tp_size, self.mapping.pp_size, self.mapping.cp_size)

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def qkv_bias(self) -> bool:
        return self._is_qwen if self.attn_bias is None else self.attn_bias

    @property
    def attention_output_bias(self) -> bool:
        return self.qkv_bias and not self._is_qwen

    @property
    def _is_qwen(self) -> bool:
        return self.architecture == "Qwen2ForCausalLM"

    def per_rank(self, count: int) -> int:
        """A tensor-parallel rank's share. Rounding up pads the vocabulary and replicates scarce KV heads."""
        return -(-count // self.mapping.tp_size)


def read_config(folder: Path, section: str | None = None) -> CheckpointConfig:
    """Reads config.json, or the section of it in which an engine keeps its checkpoint's config."""
    try:
        data = json.loads((folder / "config.json").read_bytes())
        return CheckpointConfig.model_validate(data[section] if section else data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArtifactError(f"config.json: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ArtifactError(f"config.json cannot be read ({type(error).__name__})") from None


def layer_prefix(index: int) -> str:
    """Every pipeline stage numbers its layers from 0."""
    return f"transformer.layers.{index}"


def shard_name(layout: Layout, rank: int) -> str:
    return f"rank{layout.shard_of(rank)}.safetensors"


def read_shard(folder: Path, config: CheckpointConfig, rank: int) -> dict[str, Tensor]:
    """Maps this rank's file, and holds its names, shapes and types to the config."""
    file = shard_name(config.layout, rank)
    try:
        tensors = load_file(folder / file)
    except FileNotFoundError:
        raise ArtifactError(f"{file} is missing") from None
    except (OSError, SafetensorError) as error:
        raise ArtifactError(f"{file} cannot be read: {error}") from None
    shapes = _shard_shapes(config, rank)
    for name, shape in shapes.items():
        if name not in tensors:
            raise ArtifactError(f"{file} lacks {name}")
        if list(tensors[name].shape) != shape:
            raise ArtifactError(f"{file}: {name} has shape {list(tensors[name].shape)}, not {shape}")
        if tensors[name].dtype != config.torch_dtype:
            raise ArtifactError(f"{file}: {name} is {tensors[name].dtype}, not {config.dtype}")
    if unknown := tensors.keys() - shapes.keys():
        raise ArtifactError(f"{file} holds {min(unknown)}, which config.json has no place for")
    return tensors


def _shard_shapes(config: CheckpointConfig, rank: int) -> dict[str, list[int]]:
    layout, hidden = config.layout, config.hidden_size
    stage = layout.place_of(rank).pipeline
    queries = config.per_rank(config.num_attention_heads) * config.head_size
    keys = config.per_rank(config.num_key_value_heads) * config.head_size
    inner, vocabulary = config.per_rank(config.intermediate_size), config.per_rank(config.vocab_size)
    modules = {
        "input_layernorm": ([hidden], False),
        "attention.qkv": ([queries + 2 * keys, hidden], config.qkv_bias),
        "attention.dense": ([hidden, queries], config.attention_output_bias),
        "post_layernorm": ([hidden], False),
        "mlp.fc": ([inner, hidden], config.mlp_bias),
        "mlp.gate": ([inner, hidden], config.mlp_bias),
        "mlp.proj": ([hidden, inner], config.mlp_bias),
    }
    shapes = {}
    if stage == 0:
        shapes[EMBEDDING] = [vocabulary if config.use_parallel_embedding else config.vocab_size, hidden]
    for index in range(len(layout.layers_of(stage, config.num_hidden_layers))):
        for module, (shape, has_bias) in modules.items():
            shapes[f"{layer_prefix(index)}.{module}.weight"] = shape
            if has_bias:
                shapes[f"{layer_prefix(index)}.{module}.bias"] = shape[:1]
    if stage == layout.pipeline - 1:
        shapes |= {FINAL_NORM: [hidden], f"{HEAD}.weight": [vocabulary, hidden]}
    return shapes
