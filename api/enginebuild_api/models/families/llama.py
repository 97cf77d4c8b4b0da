"""Llama, and the relatives that TensorRT-LLM runs with its class."""

from functools import partial

from enginebuild_api.models.family import STANDARD_LAYER, Family

_native = partial(Family, layer=STANDARD_LAYER, pytorch_backend=True, loads_mixed=True, context_parallel=True)
_converted = partial(Family, library_class="LLaMAForCausalLM")

FAMILIES = (
    _native(
        "LlamaForCausalLM",
        model_type="llama",
        mlp_bias_key="mlp_bias",
        windows="none",
        engine_options=("reduce_fusion", "streamingllm"),
    ),
    _native(
        "MistralForCausalLM",
        model_type="mistral",
        runs_as="LlamaForCausalLM",
        defaults={"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
        attention_bias_key=None,
        windows="all",
    ),
    _converted("ArcticForCausalLM", defaults={"residual_mlp": True}, library_reads_config=False),
    _converted("ExaoneForCausalLM", library_folder="exaone"),
    _converted("InternLMForCausalLM", context_parallel=True),
    _converted("GraniteForCausalLM SkyworkForCausalLM"),
    _converted("GraniteMoeForCausalLM", needs_transformers_5=True),
)
