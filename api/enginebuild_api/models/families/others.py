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
    Family("DbrxForCausalLM", script_only=True),
    Family(
        """AfmoeForCausalLM Cohere2ForCausalLM DeciLMForCausalLM DeepseekV3ForCausalLM DeepseekV32ForCausalLM
        DeepseekV4ForCausalLM Exaone4ForCausalLM ExaoneMoEForCausalLM Glm4MoeForCausalLM GlmMoeDsaForCausalLM
        GptOssForCausalLM KimiLinearForCausalLM LagunaForCausalLM""",
        pytorch_backend=True,
    ),
    Family("*"),
)
