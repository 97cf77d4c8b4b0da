"""gpt-oss: experts with biases, and attention with sinks."""

from enginebuild_api.models.family import Family

FAMILIES = (
    Family(
        "GptOssForCausalLM", pytorch_backend=True, stacked_experts=True, needs_transformers_5=True, eager_attention=True
    ),
)
