"""What rank files have beside their weights: config.json, as TensorRT-LLM 1.2.1 reads it, and the rotary table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.rotary import TABLE, frequencies, rope_type, table_rows, yarn_gain
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.source import BLOCK_BYTES
from enginebuild_builder.checkpoint.writer import PendingTensor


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
        "mapping": rank_mapping(shape, layout, gpus_per_node),
        "quantization": {"quant_algo": None, "kv_cache_quant_algo": None},
        **shape.family.rank_keys(shape),
    }
    if shape.residual_mlp:
        config["residual_mlp"] = True
    if shape.experts:
        moe = {"num_experts": shape.experts, "top_k": shape.experts_per_token}
        # TensorRT-LLM's experts are gated only when the activation says so.
        config |= {"moe": moe | {"normalization_mode": int(shape.renormalizes)}, "hidden_act": "swiglu"}
    return config


def rank_mapping(shape: ModelShape, layout: Layout, gpus_per_node: int) -> dict[str, int]:
    """The arguments of TensorRT-LLM's Mapping, apart from the rank."""
    moe = {"moe_tp_size": layout.moe_tensor, "moe_ep_size": layout.moe_expert}
    return {
        "world_size": layout.world,
        "gpus_per_node": gpus_per_node,
        "tp_size": layout.tensor,
        "pp_size": layout.pipeline,
        "cp_size": layout.context,
        # Left out, the experts are split as the other layers are.
        **(moe if shape.experts and layout.moe_expert > 1 else {}),
    }


def rotary_table(model: ModelShape) -> PendingTensor:
    """For each position, the sines and then the cosines of its angles, which are float32 as in transformers."""
    dtype, rows = np.dtype(np.float32), table_rows(model)
    # Preflight has refused the settings under which this is not transformers' gain.
    gain = yarn_gain(model.rope_scaling or {}) if rope_type(model) == "yarn" else 1.0

    def blocks() -> Iterator[NDArray[Any]]:
        step, turns = max(BLOCK_BYTES // (model.head_size * dtype.itemsize), 1), np.array(frequencies(model), dtype)
        for first in range(0, rows, step):
            angles = np.outer(np.arange(first, min(first + step, rows)).astype(dtype), turns)
            yield np.concatenate([np.sin(angles), np.cos(angles)], axis=1) * np.float32(gain)

    return PendingTensor(TABLE, dtype, (1, rows, model.head_size), blocks())
