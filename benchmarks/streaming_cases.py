"""The models of the streaming benchmark: published shapes, with all their layers or some."""

from enum import StrEnum
from typing import Any

_COMMON = {
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    # The end of text, in the byte-level tokenizer.
    "bos_token_id": 256,
    "eos_token_id": 256,
}
_QWEN3 = _COMMON | {
    "head_dim": 128,
    "num_attention_heads": 32,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000,
}
_QWEN3_8B = _QWEN3 | {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_key_value_heads": 8,
}
_QWEN3_30B = _QWEN3 | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_key_value_heads": 4,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
_DEEPSEEK_V3 = _COMMON | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "num_nextn_predict_layers": 0,
    "vocab_size": 129280,
    "max_position_embeddings": 163840,
    "rope_theta": 10000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "original_max_position_embeddings": 4096,
    },
    "quantization_config": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
}
_TINY = {
    **dict.fromkeys(("hidden_size", "intermediate_size"), 256),
    **dict.fromkeys(("moe_intermediate_size", "q_lora_rank", "kv_lora_rank"), 128),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_experts_per_tok", "n_group"), 2),
    **dict.fromkeys(("num_experts", "n_routed_experts"), 8),
    "topk_group": 1,
    "num_hidden_layers": 2,
    "vocab_size": 384,
}


class Case(StrEnum):
    DENSE = "dense"
    EXPERTS = "experts"
    DENSE_FEW = "dense-3"
    DENSE_MANY = "dense-30"
    EXPERTS_FEW = "experts-2"
    EXPERTS_MANY = "experts-20"
    DEEPSEEK = "deepseek"
    DENSE_NVFP4 = "dense-nvfp4"
    EXPERTS_NVFP4 = "experts-nvfp4"
    DENSE_AUTO = "dense-auto"

    def config(self, tiny: bool) -> dict[str, Any]:
        _, shape, layers = _MODELS[self]
        config = shape | {"num_hidden_layers": layers}
        return {key: _TINY.get(key, value) for key, value in config.items()} if tiny else config

    @property
    def shape(self) -> str:
        return _MODELS[self][0]

    @property
    def quantization(self) -> str:
        return _FORMATS.get(self, "fp8")

    @property
    def label(self) -> str:
        return f"{self.shape}, {_MODELS[self][2]} layers" + f", {self.quantization}" * (self in _FORMATS)


_MODELS: dict[Case, tuple[str, dict[str, Any], int]] = {
    Case.DENSE: ("Qwen3-8B", _QWEN3_8B, 36),
    Case.EXPERTS: ("Qwen3-30B-A3B", _QWEN3_30B, 12),
    Case.DENSE_FEW: ("Qwen3-8B", _QWEN3_8B, 3),
    Case.DENSE_MANY: ("Qwen3-8B", _QWEN3_8B, 30),
    Case.EXPERTS_FEW: ("Qwen3-30B-A3B", _QWEN3_30B, 2),
    Case.EXPERTS_MANY: ("Qwen3-30B-A3B", _QWEN3_30B, 20),
    Case.DEEPSEEK: ("DeepSeek-V3", _DEEPSEEK_V3, 2),
    Case.DENSE_NVFP4: ("Qwen3-8B", _QWEN3_8B, 36),
    Case.EXPERTS_NVFP4: ("Qwen3-30B-A3B", _QWEN3_30B, 12),
    Case.DENSE_AUTO: ("Qwen3-8B", _QWEN3_8B, 36),
}
_FORMATS = {Case.DENSE_NVFP4: "nvfp4", Case.EXPERTS_NVFP4: "nvfp4", Case.DENSE_AUTO: "auto"}
# The most that our time may be, over the peer's.
TIME_LIMITS = {Case.DENSE: 0.5, Case.EXPERTS: 0.67, Case.DENSE_NVFP4: 0.25}
TENFOLD = ((Case.DENSE_FEW, Case.DENSE_MANY), (Case.EXPERTS_FEW, Case.EXPERTS_MANY))
