"""The modules of a decoder: their names in a Hugging Face checkpoint and in rank files, and how ranks share them."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

EMBEDDING, LAYERS, FINAL_NORM, HEAD = "model.embed_tokens", "model.layers", "model.norm", "lm_head"


class Axis(Enum):
    """What a tensor's rows or columns run along. Tensor parallelism splits the last three."""

    HIDDEN = auto()
    ONE_HEAD = auto()
    HEADS = auto()
    KV_HEADS = auto()
    INTERMEDIATE = auto()


class Module(NamedTuple):
    # In rank files.
    name: str
    # The source's modules whose rows it holds, one below the other.
    parts: Mapping[str, Axis]
    # None for a norm.
    columns: Axis | None = None
    # The field of ModelShape that says whether it has a bias.
    bias: str | None = None


_QKV = {"self_attn.q_proj": Axis.HEADS, "self_attn.k_proj": Axis.KV_HEADS, "self_attn.v_proj": Axis.KV_HEADS}
# RMS norms before grouped-query attention and before a gated MLP.
STANDARD_LAYER = (
    Module("input_layernorm", {"input_layernorm": Axis.HIDDEN}),
    Module("attention.qkv", _QKV, Axis.HIDDEN, "qkv_bias"),
    Module("attention.dense", {"self_attn.o_proj": Axis.HIDDEN}, Axis.HEADS, "attention_output_bias"),
    Module("post_layernorm", {"post_attention_layernorm": Axis.HIDDEN}),
    Module("mlp.fc", {"mlp.gate_proj": Axis.INTERMEDIATE}, Axis.HIDDEN, "mlp_bias"),
    Module("mlp.gate", {"mlp.up_proj": Axis.INTERMEDIATE}, Axis.HIDDEN, "mlp_bias"),
    Module("mlp.proj", {"mlp.down_proj": Axis.HIDDEN}, Axis.INTERMEDIATE, "mlp_bias"),
)
