"""The config.json of each tiny architecture, in the spelling of its published checkpoints.

Widths are multiples of 128, so that every format fits, and no matrix of an expert is square, so that a transposed one
shows. Only projections that are narrow in the real model too, such as routers, are narrower.
"""

from tests.support.models import END_OF_TEXT_ID

HIDDEN, EXPERTS = 384, 8
IMAGE_ID, VIDEO_ID, VISION_START_ID, VISION_END_ID = range(END_OF_TEXT_ID + 1, END_OF_TEXT_ID + 5)

_DECODER = {
    "num_hidden_layers": 2,
    "hidden_size": HIDDEN,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "intermediate_size": 512,
    "vocab_size": 384,
    "max_position_embeddings": 1024,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": 50000.0,
    "tie_word_embeddings": False,
    "bos_token_id": END_OF_TEXT_ID,
    "eos_token_id": END_OF_TEXT_ID,
    "pad_token_id": END_OF_TEXT_ID,
    "torch_dtype": "bfloat16",
}
_LOCAL_EXPERTS = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2, "intermediate_size": 128}
_QWEN_EXPERTS = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "norm_topk_prob": True}
_ROUTED_EXPERTS = {
    "n_routed_experts": EXPERTS,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
}
_YARN = {"type": "yarn", "factor": 4.0, "beta_fast": 32.0, "beta_slow": 1.0, "original_max_position_embeddings": 256}
# As in the real models, kv_a_proj_with_mqa has 64 rows more than a multiple of 128.
_LATENT = _ROUTED_EXPERTS | {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 256,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "num_nextn_predict_layers": 1,
}
_DEEPSEEK = _LATENT | {"n_group": 2, "rope_scaling": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
_INDEXER = {"index_head_dim": 128, "index_n_heads": 2, "index_topk": 2048}
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 32}
_MROPE = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [12, 10, 10]}
_QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2,
    "attn_output_gate": True,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mtp_num_hidden_layers": 1,
    "rope_parameters": _MROPE | {"mrope_section": [3, 3, 2], "rope_theta": 50000.0, "partial_rotary_factor": 0.25},
}
_TOWER = {"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}


def _decoder(model_type, architecture=None, *, without=(), **fields):
    named = {"architectures": [architecture]} if architecture else {}
    common = {key: value for key, value in _DECODER.items() if key not in without}
    return {**named, "model_type": model_type, **common, **fields}


def _wrapper(model_type, name, text, vision, **fields):
    return {
        "architectures": [f"{name}ForConditionalGeneration"],
        "model_type": model_type,
        "text_config": text,
        "vision_config": vision,
        "tie_word_embeddings": text["tie_word_embeddings"],
        "torch_dtype": "bfloat16",
        **fields,
    }


def _qwen_wrapper(model_type, name, deepstack, **text):
    vision = {
        "model_type": model_type,
        "depth": 1,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_heads": 2,
        "num_position_embeddings": 16,
        "out_hidden_size": HIDDEN,
        "deepstack_visual_indexes": deepstack,
    }
    ids = {"image_token_id": IMAGE_ID, "video_token_id": VIDEO_ID}
    ids |= {"vision_start_token_id": VISION_START_ID, "vision_end_token_id": VISION_END_ID}
    return _wrapper(model_type, name, _decoder(f"{model_type}_text", **text), vision, **ids)


_MODELS = [
    _decoder("llama", "LlamaForCausalLM"),
    _decoder("qwen3", "Qwen3ForCausalLM"),
    _decoder("mixtral", "MixtralForCausalLM", **_LOCAL_EXPERTS),
    _decoder("qwen2_moe", "Qwen2MoeForCausalLM", **_QWEN_EXPERTS, shared_expert_intermediate_size=256),
    _decoder("qwen3_moe", "Qwen3MoeForCausalLM", **_QWEN_EXPERTS, decoder_sparse_step=1, mlp_only_layers=[]),
    _decoder(
        "granitemoe",
        "GraniteMoeForCausalLM",
        **_LOCAL_EXPERTS,
        without=["head_dim"],
        tie_word_embeddings=True,
        attention_multiplier=0.125,
        embedding_multiplier=2.0,
        residual_multiplier=0.75,
        logits_scaling=1.5,
    ),
    _decoder(
        "minimax_m2",
        "MiniMaxM2ForCausalLM",
        **_LOCAL_EXPERTS,
        rotary_dim=32,
        use_qk_norm=True,
        use_routing_bias=True,
        scoring_func="sigmoid",
    ),
    _decoder("gpt_oss", "GptOssForCausalLM", **_LOCAL_EXPERTS, **_SLIDING, attention_bias=True, swiglu_limit=7.0)
    | {"rope_scaling": _YARN | {"rope_type": "yarn", "truncate": False}},
    _decoder("deepseek_v3", "DeepseekV3ForCausalLM", without=["head_dim"], **_DEEPSEEK),
    _decoder("deepseek_v32", "DeepseekV32ForCausalLM", without=["head_dim"], **_DEEPSEEK, **_INDEXER),
    _decoder("glm_moe_dsa", "GlmMoeDsaForCausalLM", **_LATENT, **_INDEXER, rope_interleave=True),
    _decoder("deepseek_v4", "DeepseekV4ForCausalLM", without=["intermediate_size"], **_ROUTED_EXPERTS, **_INDEXER)
    | {
        "num_hidden_layers": 3,
        "compress_ratios": [0, 4, 128, 0],
        "num_hash_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 128,
        "qk_rope_head_dim": 64,
        "q_lora_rank": 256,
        "o_groups": 2,
        "o_lora_rank": 128,
        "hc_mult": 4,
        "sliding_window": 32,
        "scoring_func": "sqrtsoftplus",
        "num_nextn_predict_layers": 1,
        "rope_scaling": _YARN,
    },
    _decoder("mimo_v2_flash", "MiMoV2FlashForCausalLM", **_ROUTED_EXPERTS)
    | {
        "num_attention_heads": 4,
        "head_dim": 192,
        "v_head_dim": 128,
        "swa_num_attention_heads": 4,
        "swa_num_key_value_heads": 4,
        "swa_head_dim": 192,
        "swa_v_head_dim": 128,
        "partial_rotary_factor": 0.334,
        "rope_theta": 5000000,
        "swa_rope_theta": 10000,
        "sliding_window": 32,
        "sliding_window_size": 32,
        "hybrid_layer_pattern": [0, 1],
        "moe_layer_freq": [0, 1],
        "n_shared_experts": None,
        "routed_scaling_factor": None,
        "layernorm_epsilon": 1e-5,
        "attention_bias": False,
        "attention_value_scale": 0.707,
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
    },
    _decoder("nemotron_h", "NemotronHForCausalLM", without=["hidden_act", "rms_norm_eps"], **_ROUTED_EXPERTS)
    | {
        "num_hidden_layers": 4,
        "hybrid_override_pattern": "ME*-",
        "mamba_num_heads": 8,
        "mamba_head_dim": 32,
        "n_groups": 2,
        "ssm_state_size": 32,
        "chunk_size": 32,
        "mlp_hidden_act": "relu2",
        "moe_shared_expert_intermediate_size": 256,
        "num_nextn_predict_layers": 1,
        "mtp_hybrid_override_pattern": "*E",
    },
    _qwen_wrapper("qwen3_vl", "Qwen3VL", [0], rope_scaling=_MROPE),
    _qwen_wrapper("qwen3_vl_moe", "Qwen3VLMoe", [0], rope_scaling=_MROPE, **_QWEN_EXPERTS),
    _qwen_wrapper("qwen3_5", "Qwen3_5", [], without=["rope_theta"], **_QWEN3_5),
    _qwen_wrapper(
        "qwen3_5_moe",
        "Qwen3_5Moe",
        [],
        without=["rope_theta", "intermediate_size"],
        **_QWEN3_5,
        **_QWEN_EXPERTS,
        shared_expert_intermediate_size=256,
    ),
    _wrapper(
        "gemma4",
        "Gemma4",
        _decoder("gemma4_text", without=["rope_theta", "hidden_act"], **_SLIDING)
        | {
            "tie_word_embeddings": True,
            "enable_moe_block": True,
            "num_experts": EXPERTS,
            "top_k_experts": 2,
            "moe_intermediate_size": 128,
            "attention_k_eq_v": True,
            "global_head_dim": 128,
            "num_global_key_value_heads": 1,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 384,
            "final_logit_softcapping": 30.0,
            "use_bidirectional_attention": "vision",
        },
        _TOWER | {"num_key_value_heads": 2, "head_dim": 64, "position_embedding_size": 64, "standardize": True},
        audio_config=None,
        image_token_id=IMAGE_ID,
        video_token_id=VIDEO_ID,
        boi_token_id=VISION_START_ID,
        eoi_token_id=VISION_END_ID,
    ),
    _wrapper(
        "llama4",
        "Llama4",
        _decoder("llama4_text", **_LOCAL_EXPERTS)
        | {
            "num_experts_per_tok": 1,
            "intermediate_size_mlp": 512,
            "attention_chunk_size": 64,
            "no_rope_layers": [1, 0],
        },
        _TOWER
        | {"intermediate_size": 512, "image_size": 56, "patch_size": 14}
        | dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 256),
        image_token_index=IMAGE_ID,
        boi_token_index=VISION_START_ID,
        eoi_token_index=VISION_END_ID,
    ),
    _wrapper(
        "kimi_k25",
        "KimiK25",
        _decoder("kimi_k2", "DeepseekV3ForCausalLM", without=["head_dim"], **_DEEPSEEK)
        | {"n_group": 1, "num_nextn_predict_layers": 0},
        # Its own code reads the first spelling, and transformers the second.
        {f"vt_{key}": value for key, value in _TOWER.items()}
        | {"init_pos_emb_height": 4, "init_pos_emb_width": 4, "mm_hidden_size": 128, "text_hidden_size": HIDDEN}
        | _TOWER
        | {"pos_emb_height": 4, "pos_emb_width": 4},
        projection_hidden_size=128,
        media_placeholder_token_id=IMAGE_ID,
        image_token_id=IMAGE_ID,
        video_token_id=VIDEO_ID,
    ),
    _wrapper(
        "idefics3",
        "Idefics3",
        _decoder("llama"),
        _TOWER | {"image_size": 32, "patch_size": 8},
        image_token_id=IMAGE_ID,
        pad_token_id=END_OF_TEXT_ID,
        scale_factor=2,
    ),
]
CONFIGS = {config["model_type"]: config for config in _MODELS} | {
    "qwen3_classifier": _decoder("qwen3", "Qwen3ForSequenceClassification", id2label={"0": "LABEL_0"}),
    "qwen3_bare": _decoder("qwen3", "Qwen3Model"),
}
