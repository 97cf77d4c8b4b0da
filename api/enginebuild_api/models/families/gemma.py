"""Gemma."""

from functools import partial

from enginebuild_api.models.family import PREFIX_FAULT, Family

_gemma = partial(Family, window_period=2, overflows_float16=True)
_gemma3 = partial(_gemma, window_period=6, norms=4, head_norms=True, two_rope_bases=True)
_gemma4 = partial(_gemma3, needs_transformers_5=True)
_CLASS, _HEADS = "GemmaForCausalLM", {"head_dim": 256}
# A wrapper's config.json has only what differs from these.
_WRAPPED = _HEADS | {
    "vocab_size": 262208,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "max_position_embeddings": 131072,
}

FAMILIES = (
    _gemma("GemmaForCausalLM", library_class=_CLASS, defaults=_HEADS),
    _gemma(
        "Gemma2ForCausalLM",
        library_class=_CLASS,
        defaults=_HEADS,
        norms=4,
        eager_attention=True,
        engine_options=("reduce_fusion",),
    ),
    _gemma3("Gemma3ForCausalLM", library_class=_CLASS, pytorch_backend=True, defaults=_HEADS | {"vocab_size": 262208}),
    _gemma3("Gemma3ForConditionalGeneration", pytorch_backend=True, mixed_fault=PREFIX_FAULT, defaults=_WRAPPED),
    _gemma4(
        "Gemma4AssistantForCausalLM Gemma4ForConditionalGeneration Gemma4UnifiedForConditionalGeneration",
        pytorch_backend=True,
    ),
    _gemma4("Gemma4*"),
    _gemma3("Gemma3*"),
    _gemma("Gemma*"),
)
