"""Qwen3's mixtures of experts."""

from enginebuild_api.models.families.qwen3 import LAYER
from enginebuild_api.models.family import Family, with_experts

FAMILIES = (
    Family(
        "Qwen3MoeForCausalLM",
        layer=with_experts(LAYER, "mlp", gate="gate_proj", up="up_proj", down="down_proj"),
        model_type="qwen3_moe",
        rank_keys=lambda shape: {
            "qwen_type": "qwen3_moe",
            "seq_length": shape.max_positions,
            "moe_intermediate_size": shape.expert_size,
        },
        pytorch_backend=True,
        loads_mixed=True,
        defaults={
            "intermediate_size": 6144,
            "max_position_embeddings": 32768,
            "moe_intermediate_size": 768,
            "norm_topk_prob": False,
            "num_experts_per_tok": 8,
            "num_key_value_heads": 4,
            "num_local_experts": 128,
            "sliding_window": 4096,
            "use_sliding_window": False,
        },
        head_norms=True,
        # Adapters name an expert's modules as those of a plain MLP, which an engine of this model lacks.
        adaptable=(*(f"self_attn.{part}_proj" for part in "qkvo"), "mlp.gate"),
        context_parallel=True,
    ),
)
