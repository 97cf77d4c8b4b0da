"""Mixtral: Mistral's attention, and experts in place of the MLP. TensorRT-LLM runs it with Llama's class."""

from enginebuild_api.models.family import STANDARD_LAYER, Family, with_experts

FAMILIES = (
    Family(
        "MixtralForCausalLM",
        layer=with_experts(STANDARD_LAYER, "block_sparse_moe", gate="w1", up="w3", down="w2"),
        model_type="mixtral",
        pytorch_backend=True,
        loads_mixed=True,
        defaults={
            "max_position_embeddings": 131072,
            "num_key_value_heads": 8,
            "num_local_experts": 8,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e6,
        },
        attention_bias_key=None,
        windows="all",
        context_parallel=True,
        engine_options=("pp_reduce_scatter",),
    ),
)
