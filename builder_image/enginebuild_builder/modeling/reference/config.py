"""A decoder as TensorRT-LLM has it, and its config.json. The gate states this apart from any family's own map."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.expected import ArtifactError, read_object
from enginebuild_builder.modeling.quantized import StoredQuantization

# The vocabulary's tensors and the last norm, in a Hugging Face checkpoint.
SOURCE_EMBEDDING, SOURCE_NORM, SOURCE_HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"
Size = Literal["hidden", "head", "queries", "keys", "inner"]


class RuntimeModule(NamedTuple):
    # The source's modules, one below the other, and the rows of each.
    sources: Mapping[str, Size]
    # None for a norm.
    columns: Size | None = None
    # The property of CheckpointConfig that says whether it has a bias.
    bias: str | None = None
    # The source's norm whose output only linear layers read, and these among them.
    norm: str | None = None
    # The property of CheckpointConfig that says whether a layer has it at all.
    only_with: str | None = None

    @property
    def axis(self) -> int | None:
        """The one that tensor parallelism splits."""
        return self.columns and int(self.columns != "hidden")


_QKV: dict[str, Size] = {"self_attn.q_proj": "queries", "self_attn.k_proj": "keys", "self_attn.v_proj": "keys"}
MODULES = {
    "input_layernorm": RuntimeModule({"input_layernorm": "hidden"}),
    "attention.qkv": RuntimeModule(_QKV, "hidden", "qkv_bias", "input_layernorm"),
    "attention.q_layernorm": RuntimeModule({"self_attn.q_norm": "head"}, only_with="head_norms"),
    "attention.k_layernorm": RuntimeModule({"self_attn.k_norm": "head"}, only_with="head_norms"),
    "attention.dense": RuntimeModule({"self_attn.o_proj": "hidden"}, "queries", "attention_output_bias"),
    "post_layernorm": RuntimeModule({"post_attention_layernorm": "hidden"}),
    "mlp.fc": RuntimeModule({"mlp.gate_proj": "inner"}, "hidden", "mlp_bias", "post_attention_layernorm", "dense"),
    "mlp.gate": RuntimeModule({"mlp.up_proj": "inner"}, "hidden", "mlp_bias", "post_attention_layernorm", "dense"),
    "mlp.proj": RuntimeModule({"mlp.down_proj": "hidden"}, "inner", "mlp_bias", only_with="dense"),
}
# With experts, the MLP is a router and two stacks. Each has a matrix for each expert, of these parts from the top.
ROUTER = "mlp.router"
STACKS = {"fc": ("up", "gate"), "proj": ("down",)}

_Model = TypeVar("_Model", bound=BaseModel)


class RankMapping(BaseModel):
    world_size: PositiveInt = 1
    tp_size: PositiveInt = 1
    pp_size: PositiveInt = 1
    cp_size: PositiveInt = 1
    # -1 leaves each to follow from the other.
    moe_tp_size: PositiveInt | Literal[-1] = -1
    moe_ep_size: PositiveInt | Literal[-1] = -1

    @property
    def moe(self) -> tuple[int, int]:
        """The ranks that share each expert, and the groups of experts."""
        within = self.moe_tp_size if self.moe_tp_size > 0 else self.tp_size // max(self.moe_ep_size, 1)
        return within, self.moe_ep_size if self.moe_ep_size > 0 else self.tp_size // within


class Moe(BaseModel):
    num_experts: NonNegativeInt = 0
    top_k: NonNegativeInt = 0
    # 1 scales the weights of a token's experts to sum to 1.
    normalization_mode: Literal[0, 1] | None = 1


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
    qwen_type: str | None = None
    moe: Moe = Moe()
    moe_intermediate_size: NonNegativeInt = 0
    use_parallel_embedding: bool = False
    embedding_sharding_dim: Literal[0] = 0
    mapping: RankMapping = RankMapping()
    quantization: StoredQuantization = StoredQuantization()

    @property
    def layout(self) -> Layout:
        return Layout(self.mapping.tp_size, self.mapping.pp_size, self.mapping.cp_size)

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    @property
    def qkv_bias(self) -> bool:
        return bool(self.qwen_type) if self.attn_bias is None else self.attn_bias

    @property
    def attention_output_bias(self) -> bool:
        return self.qkv_bias and not self.qwen_type

    @property
    def head_norms(self) -> bool:
        return self.qwen_type in ("qwen3", "qwen3_moe")

    @property
    def dense(self) -> bool:
        return self.moe.num_experts < 2

    @property
    def expert_size(self) -> int:
        return 0 if self.dense else self.moe_intermediate_size if self.qwen_type else self.intermediate_size

    @property
    def expert_sources(self) -> tuple[str, dict[str, str]]:
        """The source's module that holds the router and the experts, and its names for an expert's parts."""
        if self.qwen_type:
            return "mlp", {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"}
        return "block_sparse_moe", {"gate": "w1", "up": "w3", "down": "w2"}

    def experts_of(self, tensor_rank: int) -> range:
        if self.dense:
            return range(0)
        groups = self.mapping.moe[1]
        count = self.moe.num_experts // groups
        return range(tensor_rank % groups * count, (tensor_rank % groups + 1) * count)

    def expert_part(self, whole: torch.Tensor, tensor_rank: int, axis: int = 0) -> torch.Tensor:
        """A rank's part of what runs along an expert's width."""
        within, groups = self.mapping.moe
        return whole.chunk(within, axis)[tensor_rank // groups]

    def per_rank(self, count: int) -> int:
        """A tensor-parallel rank's share. Rounding up pads the vocabulary and replicates scarce KV heads."""
        return -(-count // self.mapping.tp_size)

    def sizes(self, ranks: int) -> dict[Size, int]:
        """On each of so many tensor-parallel ranks."""
        heads, kv_heads = (-(-count // ranks) for count in (self.num_attention_heads, self.num_key_value_heads))
        return {
            "hidden": self.hidden_size,
            "head": self.head_size,
            "queries": heads * self.head_size,
            "keys": kv_heads * self.head_size,
            "inner": -(-self.intermediate_size // ranks),
        }

    def layer_shapes(self, ranks: int, joined: bool) -> Iterator[tuple[str, list[int]]]:
        """A layer's tensors: `joined` as in rank files, or else as the source has them."""
        sizes = self.sizes(ranks)
        for name, module in MODULES.items():
            if module.only_with and not getattr(self, module.only_with):
                continue
            rows = {source: sizes[size] for source, size in module.sources.items()}
            for each, count in ({name: sum(rows.values())} if joined else rows).items():
                yield f"{each}.weight", [count, sizes[module.columns]] if module.columns else [count]
                if module.bias and getattr(self, module.bias):
                    yield f"{each}.bias", [count]
        if joined and not self.dense:
            experts, width = len(self.experts_of(0)), self.expert_size // self.mapping.moe[0]
            yield f"{ROUTER}.weight", [self.moe.num_experts, self.hidden_size]
            yield "mlp.fc.weight", [experts, 2 * width, self.hidden_size]
            yield "mlp.proj.weight", [experts, self.hidden_size, width]


def class_keys(architecture: str, positions: int) -> dict[str, Any]:
    """What an architecture's class in TensorRT-LLM needs beside the common keys."""
    types = {"Qwen2ForCausalLM": "qwen2", "Qwen3ForCausalLM": "qwen3", "Qwen3MoeForCausalLM": "qwen3_moe"}
    return {"qwen_type": types[architecture], "seq_length": positions} if architecture in types else {}


def read_config(folder: Path, section: str | None = None) -> CheckpointConfig:
    """Reads config.json, or the section of it in which an engine keeps its checkpoint's config."""
    return read_settings(CheckpointConfig, folder / "config.json", section)


def read_settings(model: type[_Model], path: Path, section: str | None = None) -> _Model:
    data = read_object(path.parent, path.name)
    try:
        return model.model_validate(data.get(section) if section else data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ArtifactError(f"{path.name}: {'.'.join(map(str, problem['loc'])) or section}: {problem['msg']}") from None
