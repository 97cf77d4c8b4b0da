"""Brings the config.json of any text decoder to the usual key names, with the defaults that its own class assumes."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.models.family import Family
from enginebuild_api.models.values import section

_SPELLINGS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "multi_query_group_num", "kv_n_heads"),
    "head_dim": ("head_size", "kv_channels", "v_head_dim"),
    "intermediate_size": ("n_inner", "ffn_hidden_size", "ffn_dim", "ff_intermediate_size"),
    "vocab_size": ("padded_vocab_size",),
    "max_position_embeddings": ("n_positions", "seq_length", "max_seq_len", "model_max_length"),
    "hidden_act": ("hidden_activation", "activation_function"),
    "rms_norm_eps": ("norm_epsilon", "layer_norm_epsilon", "layer_norm_eps", "layernorm_epsilon"),
    "rope_theta": ("rotary_emb_base", "rotary_base"),
    "partial_rotary_factor": ("rotary_pct",),
    "num_local_experts": ("num_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("moe_top_k", "top_k_experts", "num_experts_per_token", "moe_k"),
    "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size", "shared_intermediate_size"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "first_k_dense_replace": ("num_dense_layers",),
    "decoder_sparse_step": ("interleave_moe_layer_step", "expert_layer_period"),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_modules"),
    "layer_types": ("layers_block_type",),
    "mamba_num_heads": ("mamba_n_heads",),
    "mamba_head_dim": ("mamba_d_head",),
    "ssm_state_size": ("mamba_d_state", "state_size"),
    "n_groups": ("mamba_n_groups",),
    "residual_mlp": ("parallel_attn_mlp_res",),
}
# Where a wrapper keeps its decoder's config.
DECODER_SECTIONS = ("text_config", "llm_config", "language_config")
_SECTIONS = (*DECODER_SECTIONS, "attn_config", "ffn_config")
# In these hybrids each layer is a single block.
_BLOCK_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def respelled(config: Mapping[str, Any], family: Family) -> dict[str, Any]:
    if family.native:
        # transformers reads no other spellings for these, so neither may the converter.
        experts = {"num_local_experts": config["num_experts"]} if "num_experts" in config else {}
        return {"max_position_embeddings": 2048, **family.defaults, **experts, **config}
    values = _under_usual_names(config)
    # transformers leaves tie_word_embeddings out of the file where it is true.
    values = {"max_position_embeddings": 2048, "tie_word_embeddings": True, **family.defaults, **values}
    if values.get("multi_query") and not values.get("new_decoder_architecture"):
        values["num_key_value_heads"] = 1
    if values.get("multi_query_attention") is False:
        values.pop("num_key_value_heads", None)
    if type(values.get("hidden_size")) is int:
        values.setdefault("intermediate_size", 4 * values["hidden_size"])
    if family.joint_intermediate_size and type(values.get("intermediate_size")) is int:
        values["intermediate_size"] //= 2
    return values


def _under_usual_names(config: Mapping[str, Any]) -> dict[str, Any]:
    parts = (config, *(section(config, name) for name in _SECTIONS))
    values = {key: value for part in parts for key, value in part.items() if value is not None}
    if isinstance(pattern := values.get("hybrid_override_pattern"), str):
        values.setdefault("layer_types", [_BLOCK_LETTERS.get(letter) for letter in pattern])
    # Latent attention without rope says so.
    if values.get("head_dim") == 0 and values.get("kv_lora_rank"):
        del values["head_dim"]
    for key, others in _SPELLINGS.items():
        for other in others:
            if other in values:
                values.setdefault(key, values[other])
    if isinstance(kinds := values.get("layer_types"), list):
        values.setdefault("num_hidden_layers", len(kinds))
    for key in ("intermediate_size", "moe_intermediate_size"):
        if isinstance(widths := values.get(key), list):
            values[key] = max((width for width in widths if type(width) is int), default=widths)
    return values
