"""Qwen3: the standard layer, with a norm on each head of the queries and of the keys."""

from enginebuild_api.models.family import STANDARD_LAYER, Axis, Family, Module

LAYER = (
    # TensorRT-LLM's class has no bias on the attention's output.
    *(each._replace(bias=None) if each.name == "attention.dense" else each for each in STANDARD_LAYER),
    Module("attention.q_layernorm", {"self_attn.q_norm": Axis.ONE_HEAD}),
    Module("attention.k_layernorm", {"self_attn.k_norm": Axis.ONE_HEAD}),
)

FAMILIES = (
    Family(
        "Qwen3ForCausalLM",
        layer=LAYER,
        model_type="qwen3",
        rank_keys=lambda shape: {"qwen_type": "qwen3", "seq_length": shape.max_positions},
        pytorch_backend=True,
        loads_mixed=True,
        defaults={"head_dim": 128, "max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
        windows="upper",
        head_norms=True,
        context_parallel=True,
    ),
)
