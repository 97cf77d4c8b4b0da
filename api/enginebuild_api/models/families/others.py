"""Architectures of which we know only what loads them, and the default for all the rest."""

from enginebuild_api.models.family import Family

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
        """Cohere2ForCausalLM DeciLMForCausalLM DeepseekV3ForCausalLM Exaone4ForCausalLM Glm4MoeForCausalLM
        HCXVisionForCausalLM Mistral3ForConditionalGeneration MllamaForConditionalGeneration Phi4MMForCausalLM""",
        pytorch_backend=True,
    ),
    Family(
        """AfmoeForCausalLM Cosmos3EdgeForConditionalGeneration DeepseekV32ForCausalLM
        Exaone4_5_ForConditionalGeneration ExaoneMoEForCausalLM ExaoneMoeForCausalLM Glm5NextForConditionalGeneration
        GlmMoeDsaForCausalLM KimiK25ForConditionalGeneration KimiLinearForCausalLM LagunaForCausalLM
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
