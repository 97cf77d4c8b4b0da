"""InternLM2 has the standard layer under other names. Its wqkv holds, for each KV head, its queries, key and value."""

from collections.abc import Iterator

from enginebuild_api.models.family import STANDARD_LAYER, Family
from enginebuild_api.models.shape import ModelShape

_NAMES = {
    "embed_tokens": "tok_embeddings",
    "input_layernorm": "attention_norm",
    **{f"self_attn.{part}_proj": "attention.wqkv" for part in "qkv"},
    "self_attn.o_proj": "attention.wo",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.up_proj": "feed_forward.w3",
    "mlp.down_proj": "feed_forward.w2",
    "lm_head": "output",
}


def _locate(name: str, rows: range, shape: ModelShape) -> Iterator[tuple[str, range]]:
    """Rows of a query, key or value are whole heads."""
    stored = next((name.replace(old, new) for old, new in _NAMES.items() if old in name), name)
    if ".wqkv." not in stored:
        yield stored, rows
        return
    queries, size = shape.heads // shape.kv_heads, shape.head_size
    for head in range(rows.start // size, rows.stop // size):
        group, slot = divmod(head, queries) if ".q_proj." in name else (head, queries + (".v_proj." in name))
        first = (group * (queries + 2) + slot) * size
        yield stored, range(first, first + size)


FAMILIES = (
    Family(
        "InternLM2ForCausalLM",
        layer=STANDARD_LAYER,
        model_type="internlm2",
        locate=_locate,
        defaults={"bias": True},
        attention_bias_key="bias",
        windows="none",
        # TensorRT-LLM has no name for wqkv or wo, and takes w1, w2 and w3 for experts.
        adaptable=(),
        context_parallel=True,
        needs_gemm_plugin=True,
    ),
)
