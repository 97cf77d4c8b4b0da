"""A checkpoint's config.json, as TensorRT-LLM 1.2.1 reads it."""

from typing import Any

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.rotary import table_rows
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import Dtype
from enginebuild_api.resources.spec.hardware import Parallelism


def checkpoint_config(shape: ModelShape, layout: Layout, dtype: Dtype, gpus_per_node: int) -> dict[str, Any]:
    config = {
        "architecture": shape.architecture,
        "dtype": dtype,
        "logits_dtype": "float32",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden_size,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_size": shape.head_size,
        "intermediate_size": shape.intermediate_size,
        "vocab_size": shape.vocab_size,
        "hidden_act": shape.activation,
        "norm_epsilon": shape.norm_epsilon,
        "max_position_embeddings": table_rows(shape),
        "position_embedding_type": "rope_gpt_neox",
        "rotary_base": shape.rope_base,
        "rotary_scaling": shape.rope_scaling,
        "attn_bias": shape.qkv_bias,
        "mlp_bias": shape.mlp_bias,
        "tie_word_embeddings": shape.tied_embeddings,
        "use_parallel_embedding": True,
        "embedding_sharding_dim": 0,
        "mapping": _mapping(layout, gpus_per_node),
        "quantization": {"quant_algo": None, "kv_cache_quant_algo": None},
        **shape.family.rank_keys(shape),
    }
    if shape.residual_mlp:
        config["residual_mlp"] = True
    if shape.experts:
        # TensorRT-LLM's experts are gated only when the activation says so.
        config |= {"moe": {"num_experts": shape.experts, "top_k": shape.experts_per_token}, "hidden_act": "swiglu"}
    return config


def rank_mapping(shape: ModelShape, parallelism: Parallelism, gpus_per_node: int) -> dict[str, int]:
    """The arguments of TensorRT-LLM's Mapping, apart from the rank."""
    moe = dict(zip(("moe_tp_size", "moe_ep_size"), parallelism.moe, strict=True))
    # Left out, the experts are split as the other layers are.
    return _mapping(parallelism.layout, gpus_per_node) | (moe if shape.experts and moe["moe_ep_size"] > 1 else {})


def _mapping(layout: Layout, gpus_per_node: int) -> dict[str, int]:
    return {
        "world_size": layout.world,
        "gpus_per_node": gpus_per_node,
        "tp_size": layout.tensor,
        "pp_size": layout.pipeline,
        "cp_size": layout.context,
    }
