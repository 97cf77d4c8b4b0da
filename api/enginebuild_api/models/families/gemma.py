"""Gemma."""

from functools import partial

from enginebuild_api.models.family import Family

_gemma = partial(Family, window_period=2, overflows_float16=True)
_gemma3 = partial(_gemma, window_period=6, norms=4, head_norms=True, two_rope_bases=True)
_CLASS, _HEADS = "GemmaForCausalLM", {"head_dim": 256}

FAMILIES = (
    _gemma("GemmaForCausalLM", library_class=_CLASS, defaults=_HEADS),
    _gemma("Gemma2ForCausalLM", library_class=_CLASS, defaults=_HEADS, norms=4, engine_options=("reduce_fusion",)),
    _gemma3("Gemma3ForCausalLM", library_class=_CLASS, pytorch_backend=True, defaults=_HEADS | {"vocab_size": 262208}),
    _gemma("Gemma4AssistantForCausalLM", pytorch_backend=True),
    _gemma3("Gemma3*"),
    _gemma("Gemma*"),
)
