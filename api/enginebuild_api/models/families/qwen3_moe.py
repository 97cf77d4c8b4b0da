"""Qwen3's mixtures of experts."""

from enginebuild_api.models.family import Family

FAMILIES = (
    Family(
        "Qwen3MoeForCausalLM",
        library_class="QWenForCausalLM",
        library_needs_quant_config=True,
        pytorch_backend=True,
        windows="upper",
        head_norms=True,
        context_parallel=True,
    ),
)
