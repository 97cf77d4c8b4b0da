"""A decoder layer's modules, as TensorRT-LLM has them. The gate states this apart from any family's own map."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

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
    "mlp.fc": RuntimeModule({"mlp.gate_proj": "inner"}, "hidden", "mlp_bias", "post_attention_layernorm"),
    "mlp.gate": RuntimeModule({"mlp.up_proj": "inner"}, "hidden", "mlp_bias", "post_attention_layernorm"),
    "mlp.proj": RuntimeModule({"mlp.down_proj": "hidden"}, "inner", "mlp_bias"),
}
