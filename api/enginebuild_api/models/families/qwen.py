"""Qwen."""

from functools import partial

from enginebuild_api.models.family import STANDARD_LAYER, Family

_qwen = partial(Family, windows="upper", context_parallel=True)
_converted = partial(_qwen, library_class="QWenForCausalLM", library_needs_quant_config=True)
_newer = partial(_qwen, head_norms=True, needs_transformers_5=True)
_GATED = {"attn_output_gate": True}

FAMILIES = (
    _qwen(
        "Qwen2ForCausalLM",
        layer=STANDARD_LAYER,
        model_type="qwen2",
        rank_keys=lambda shape: {"qwen_type": "qwen2", "seq_length": shape.max_positions},
        pytorch_backend=True,
        loads_mixed=True,
        defaults={"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
        attention_bias_key=None,
        always_qkv_bias=True,
        key_outliers=True,
    ),
    _converted(
        "QWenForCausalLM QWenLMHeadModel", always_qkv_bias=True, joint_intermediate_size=True, windows="pattern"
    ),
    _converted("Qwen2MoeForCausalLM", always_qkv_bias=True),
    _qwen(
        """Qwen2ForRewardModel Qwen2ForProcessRewardModel Qwen2VLForConditionalGeneration
        Qwen2_5_VLForConditionalGeneration""",
        pytorch_backend=True,
        always_qkv_bias=True,
        key_outliers=True,
    ),
    _qwen(
        "Qwen3NextForCausalLM",
        pytorch_backend=True,
        loads_mixed=True,
        mixed_experts=True,
        head_norms=True,
        defaults=_GATED,
    ),
    _qwen("Qwen3VLForConditionalGeneration", pytorch_backend=True, head_norms=True),
    _newer("Qwen3VLMoeForConditionalGeneration", pytorch_backend=True),
    _newer(
        "Qwen3_5MoeForCausalLM Qwen3_5MoeForConditionalGeneration",
        pytorch_backend=True,
        loads_mixed=True,
        mixed_experts=True,
        defaults=_GATED,
    ),
    _newer(
        "Qwen3_5ForConditionalGeneration",
        pytorch_backend=True,
        mixed_fault="it names a plain MLP mlp.mlp, so none would find its format",
        defaults=_GATED,
    ),
    _newer("Qwen4ExpForCausalLM Qwen4ExpForConditionalGeneration", pytorch_backend=True),
    _newer("Qwen3_5*", defaults=_GATED),
    _newer("Qwen3VLMoe* Qwen4*"),
    _qwen("Qwen2*", always_qkv_bias=True),
    _qwen("Qwen3*", head_norms=True),
    _qwen("Qwen*"),
)
