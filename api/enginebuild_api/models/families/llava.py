"""LLaVA. Its config.json leaves out each size that its decoder shares with Llama 7B."""

from enginebuild_api.models.family import Family

_SIZES = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "intermediate_size": 11008,
    "vocab_size": 32000,
    "tie_word_embeddings": False,
}

FAMILIES = (
    Family("LlavaNextForConditionalGeneration", pytorch_backend=True, defaults=_SIZES),
    Family("Llava* VipLlava* VideoLlava*", defaults=_SIZES),
)
