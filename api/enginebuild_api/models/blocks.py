"""What a decoder's layers hold beyond plain attention and an MLP. Each function reads a respelled config."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from enginebuild_api.models.values import MAX_COUNT, count, size, typed

if TYPE_CHECKING:
    from enginebuild_api.models.shape import ModelShape

_RECURRENT = ("mamba", "linear_attention", "conv")
# Where a layer can be one of these alone, no other layer has an MLP.
_MLPS = ("mlp", "moe")


def read_blocks(config: Mapping[str, Any], shape: "ModelShape") -> dict[str, Any]:
    """Further fields of the shape."""
    found = _experts(config, shape) if shape.family.may_have_experts else {}
    if shape.family.native:
        return found
    kinds = _layer_kinds(config, shape.layers)
    recurrent, mlps = (sum(kind in names for kind in kinds) for names in (_RECURRENT, _MLPS))
    if mlps and found:
        found["dense_layers"] = kinds.count("mlp")
    return found | {
        "recurrent_layers": recurrent,
        "recurrent_weights": _recurrent_weights(config, shape.hidden_size) if recurrent else 0,
        "layers_without_attention": recurrent + mlps,
        "layers_without_mlp": shape.layers - mlps if mlps else 0,
        "attention_weights": _attention_weights(config, shape),
        "mtp_layers": count(config, "num_nextn_predict_layers"),
    }


def _layer_kinds(config: Mapping[str, Any], layers: int) -> list[Any]:
    pattern: list[Any] = typed(config, "layer_types", [])
    if not pattern:
        period = size(config, "full_attention_interval", 1, MAX_COUNT)
        pattern = ["linear_attention"] * (period - 1) + ["full_attention"]
    return [pattern[layer % len(pattern)] for layer in range(layers)]


def _experts(config: Mapping[str, Any], shape: "ModelShape") -> dict[str, Any]:
    experts = count(config, "num_local_experts")
    if experts < 2 or config.get("enable_moe_block") is False:
        return {}
    width = size(config, "moe_intermediate_size", shape.intermediate_size)
    shared = count(config, "shared_expert_intermediate_size") or width * count(config, "n_shared_experts")
    return {
        "experts": experts,
        "experts_per_token": size(config, "num_experts_per_tok", 2),
        "expert_size": width,
        # Such a block is added to the plain MLP, which every token still goes through.
        "shared_expert_size": shape.intermediate_size if config.get("enable_moe_block") else shared,
        "expert_input_size": count(config, "moe_latent_size"),
        "intermediate_size": size(config, "intermediate_size_mlp", shape.intermediate_size),
        "dense_layers": _dense_layers(config, shape.layers),
        "renormalizes": bool(config.get("norm_topk_prob", True)),
    }


def _dense_layers(config: Mapping[str, Any], layers: int) -> int:
    for key, dense in (("mlp_layer_types", "dense"), ("moe_layer_freq", 0)):
        if isinstance(kinds := config.get(key), list):
            return kinds[:layers].count(dense)
    first, step = count(config, "first_k_dense_replace"), count(config, "decoder_sparse_step") or 1
    listed: list[Any] = typed(config, "mlp_only_layers", [])
    return sum(layer < first or layer in listed or (layer + 1) % step > 0 for layer in range(layers))


def _recurrent_weights(config: Mapping[str, Any], hidden: int) -> int:
    if heads := count(config, "linear_num_value_heads"):
        keys = count(config, "linear_num_key_heads") * count(config, "linear_key_head_dim")
        return hidden * (2 * keys + 3 * heads * count(config, "linear_value_head_dim") + 2 * heads)
    heads, head_size = count(config, "mamba_num_heads"), config.get("mamba_head_dim")
    inner = heads * head_size if heads and type(head_size) is int and head_size > 0 else 2 * hidden
    return hidden * (3 * inner + 2 * count(config, "n_groups") * count(config, "ssm_state_size") + heads)


def _attention_weights(config: Mapping[str, Any], shape: "ModelShape") -> int:
    hidden, heads, width = shape.hidden_size, shape.heads, shape.heads * shape.head_size
    query_rank, value_size = count(config, "q_lora_rank"), count(config, "v_head_dim") or shape.head_size
    # Sparse attention chooses its tokens with small heads of its own.
    indexer = count(config, "index_head_dim") * (query_rank * count(config, "index_n_heads") + hidden)
    if rank := count(config, "kv_lora_rank"):
        plain = count(config, "qk_nope_head_dim")
        queries = heads * (plain + count(config, "qk_rope_head_dim"))
        query = query_rank * (hidden + queries) if query_rank else hidden * queries
        key_and_value = hidden * shape.latent_kv_size + rank * heads * (plain + value_size)
        return query + key_and_value + heads * value_size * hidden + indexer
    if rank := count(config, "o_lora_rank"):
        # One head serves as keys and values, and up to four more compress them.
        output = rank * (width + count(config, "o_groups") * hidden)
        return query_rank * (hidden + width) + 5 * hidden * shape.head_size + output + indexer
    gate = width * bool(config.get("attn_output_gate"))
    if gate or value_size != shape.head_size:
        return hidden * (gate + (heads + shape.kv_heads) * (shape.head_size + value_size))
    return 0
