"""Reads TensorRT-LLM's checkpoint format: config.json, and a rankN.safetensors for each shard."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.rotary import TABLE
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.quantized import RANK_FILES, ROUNDED_AT_LOAD, Form, Quantization

EMBEDDING = "transformer.vocab_embedding.weight"
FINAL_NORM = "transformer.ln_f.weight"
HEAD = "lm_head"
# An attention layer's scales for keys, for values, and for both.
CACHE_SCALES = ("k_cache_scaling_factor", "v_cache_scaling_factor", "kv_cache_scaling_factor")

_Model = TypeVar("_Model", bound=BaseModel)


class RankMapping(BaseModel):
    world_size: PositiveInt = 1
    tp_size: PositiveInt = 1
    pp_size: PositiveInt = 1
    cp_size: PositiveInt = 1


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
    return read_settings(CheckpointConfig, folder / "config.json", section)


def read_settings(model: type[_Model], path: Path, section: str | None = None) -> _Model:
    try:
        data = json.loads(path.read_bytes())
        return model.model_validate(data[section] if section else data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArtifactError(f"{path.name}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ArtifactError(f"{path.name} cannot be read ({type(error).__name__})") from None


def layer_prefix(index: int) -> str:
    """Every pipeline stage numbers its layers from 0."""
    return f"transformer.layers.{index}"


def shard_name(layout: Layout, rank: int) -> str:
    """Not the converter's function, so that a file which it misnames is found missing."""
    return f"rank{layout.shard_of(rank)}.safetensors"


def read_shard(folder: Path, config: CheckpointConfig, rank: int) -> dict[str, Tensor]:
    """Maps this rank's file, and holds its names, shapes and types to the config. Returns its weights."""
    file = shard_name(config.layout, rank)
    try:
        tensors = load_file(folder / file)
    except FileNotFoundError:
        raise ArtifactError(f"{file} is missing") from None
    except (OSError, SafetensorError) as error:
        raise ArtifactError(f"{file} cannot be read: {error}") from None
    require_forms(file, tensors, _shard_forms(config, rank))
    tensors.pop(TABLE, None)
    return tensors


def require_forms(file: str, tensors: Mapping[str, Tensor], forms: Mapping[str, Form]) -> None:
    for name, (shape, dtypes, optional) in forms.items():
        if (tensor := tensors.get(name)) is None:
            if optional:
                continue
            raise ArtifactError(f"{file} lacks {name}")
        if list(tensor.shape) != shape and (shape or tensor.numel() != 1):
            raise ArtifactError(f"{file}: {name} has shape {list(tensor.shape)}, not {shape}")
        if tensor.dtype not in dtypes:
            raise ArtifactError(f"{file}: {name} is {tensor.dtype}, not {str(dtypes[0]).removeprefix('torch.')}")
    if unknown := tensors.keys() - forms.keys():
        raise ArtifactError(f"{file} holds {min(unknown)}, which config.json has no place for")


def _shard_forms(config: CheckpointConfig, rank: int) -> dict[str, Form]:
    quantization = config.quantization
    forms = {TABLE: Form([1, config.max_position_embeddings, config.head_size], (torch.float32,), optional=True)}
    for name, shape in _shard_shapes(config, rank).items():
        module = name.rpartition(".")[0]
        algorithm = quantization.algorithm_of(module) if len(shape) == 2 and ".layers." in name else None
        if algorithm and algorithm not in ROUNDED_AT_LOAD:
            forms |= {f"{module}.{part}": form for part, form in quantization.forms(shape, RANK_FILES).items()}
        else:
            forms[name] = Form(shape, (config.torch_dtype,))
        if quantization.kv_cache_quant_algo and module.endswith(".qkv"):
            attention = module.removesuffix(".qkv")
            forms |= {f"{attention}.{part}": Form([], optional=part != CACHE_SCALES[-1]) for part in CACHE_SCALES}
    return forms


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
