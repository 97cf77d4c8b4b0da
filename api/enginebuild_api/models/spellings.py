"""Brings the config.json of any text decoder to the usual key names, with the defaults that its own class assumes."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.models.family import Family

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
    "num_experts_per_tok": ("moe_top_k",),
    "residual_mlp": ("parallel_attn_mlp_res",),
}
# Where some configs nest those keys.
_SECTIONS = ("text_config", "attn_config", "ffn_config")


def respelled(config: Mapping[str, Any], family: Family) -> dict[str, Any]:
    if family.native:
        # transformers reads no other spellings for these, so neither may the converter.
        experts = {"num_local_experts": config["num_experts"]} if "num_experts" in config else {}
        return {"max_position_embeddings": 2048, **family.defaults, **experts, **config}
    values = dict(config)
    for section in _SECTIONS:
        if isinstance(config.get(section), Mapping):
            values |= config[section]
    values = {key: value for key, value in values.items() if value is not None}
    for key, others in _SPELLINGS.items():
        for other in others:
            if other in values:
                values.setdefault(key, values[other])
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
