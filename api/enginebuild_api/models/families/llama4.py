"""Llama 4, alone or with its vision tower."""

from functools import partial

from enginebuild_api.models.family import PREFIX_FAULT, Family

_llama4 = partial(Family, stacked_experts=True, defaults={"n_shared_experts": 1, "tie_word_embeddings": False})

FAMILIES = (
    _llama4("Llama4ForConditionalGeneration", pytorch_backend=True, mixed_fault=PREFIX_FAULT),
    _llama4("Llama4ForCausalLM"),
)
