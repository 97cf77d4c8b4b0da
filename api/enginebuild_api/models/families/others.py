"""Architectures of which we know only what loads them, and the default for all the rest."""

from functools import partial

from enginebuild_api.models.family import AMBIGUOUS_FAULT, Family

_deepseek = partial(Family, pytorch_backend=True, mixed_fault=f"in all but recent releases {AMBIGUOUS_FAULT}")

FAMILIES = (
    Family("BaichuanForCausalLM BaiChuanForCausalLM", library_class="BaichuanForCausalLM"),
    Family(
        "ChatGLMForCausalLM ChatGLMForConditionalGeneration ChatGLMModel GLMModel", library_class="ChatGLMForCausalLM"
    ),
    *(
        Family(name, library_class=name)
        for name in ("CohereForCausalLM", "DeepseekForCausalLM", "DeepseekV2ForCausalLM")
    ),
    Family("DbrxForCausalLM", script_only=True, opaque_experts=True),
    Family("Step3p7ForConditionalGeneration", pytorch_backend=True, needs_transformers_5=True, opaque_experts=True),
    Family("Aria* Doge* JetMoe* LongcatFlash*", opaque_experts=True),
    Family(
        """Cohere2ForCausalLM DeciLMForCausalLM Exaone4ForCausalLM
        HCXVisionForCausalLM Mistral3ForConditionalGeneration MllamaForConditionalGeneration Phi4MMForCausalLM""",
        pytorch_backend=True,
    ),
    Family("Glm4MoeForCausalLM", pytorch_backend=True, mixed_fault=AMBIGUOUS_FAULT),
    _deepseek("DeepseekV3ForCausalLM"),
    _deepseek("DeepseekV32ForCausalLM GlmMoeDsaForCausalLM", needs_transformers_5=True),
    Family(
        """AfmoeForCausalLM Cosmos3EdgeForConditionalGeneration
        Exaone4_5_ForConditionalGeneration ExaoneMoEForCausalLM ExaoneMoeForCausalLM Glm5NextForConditionalGeneration
        KimiK25ForConditionalGeneration KimiLinearForCausalLM LagunaForCausalLM
        MiniCPMV4_6ForConditionalGeneration MiniMaxM3SparseForConditionalGeneration""",
        pytorch_backend=True,
        needs_transformers_5=True,
    ),
    Family(
        "DeepseekV4ForCausalLM",
        pytorch_backend=True,
        needs_transformers_5=True,
        eager_attention=True,
        compressed_cache=True,
        mixed_fault=AMBIGUOUS_FAULT,
    ),
    Family("MiMoV2FlashForCausalLM", needs_transformers_5=True, eager_attention=True),
    Family(
        """Cohere2Moe* Glm46V* Glm4MoeLite* GraniteMoe* Kimi_K25* Lfm2Moe* MiniMaxM2* Ministral3* Mistral4*
        OlmoHybrid* SolarOpen*""",
        needs_transformers_5=True,
    ),
    Family("Mamba2*", defaults={"layer_types": ["mamba"]}),
    Family("*"),
)
