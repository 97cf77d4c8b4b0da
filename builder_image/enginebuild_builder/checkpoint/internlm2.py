"""InternLM2 has Llama's arithmetic under other names. Its wqkv holds, for each KV head, its queries, key and value."""

from collections.abc import Iterable, Iterator

from enginebuild_api.models.shape import ModelShape

FAMILY = "internlm2"

_NAMES = {
    "embed_tokens": "tok_embeddings",
    "input_layernorm": "attention_norm",
    "self_attn.q_proj": "attention.wqkv",
    "self_attn.k_proj": "attention.wqkv",
    "self_attn.v_proj": "attention.wqkv",
    "self_attn.o_proj": "attention.wo",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.up_proj": "feed_forward.w3",
    "mlp.down_proj": "feed_forward.w2",
    "lm_head": "output",
}


def stored_name(llama_name: str) -> str:
    return next((llama_name.replace(old, new) for old, new in _NAMES.items() if old in llama_name), llama_name)


def stored_shapes(llama: Iterable[tuple[str, tuple[int, ...]]]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, (rows, *columns) in llama:
        stored = stored_name(name)
        shapes[stored] = (shapes.get(stored, (0,))[0] + rows, *columns)
    return shapes


def stored_rows(llama_name: str, rows: range, shape: ModelShape) -> Iterator[range]:
    """Where rows of a Llama tensor are in the stored one. Rows of a query, key or value are whole heads."""
    if ".wqkv." not in stored_name(llama_name):
        yield rows
        return
    queries, size = shape.heads // shape.kv_heads, shape.head_size
    for head in range(rows.start // size, rows.stop // size):
        group, slot = (
            divmod(head, queries) if ".q_proj." in llama_name else (head, queries + (".v_proj." in llama_name))
        )
        first = (group * (queries + 2) + slot) * size
        yield range(first, first + size)
