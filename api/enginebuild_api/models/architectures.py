"""Which architectures can be built, and by what."""

from typing import Literal

# Our streaming converter reads these.
NATIVE_FAMILIES = {
    "LlamaForCausalLM": "llama",
    "MistralForCausalLM": "mistral",
    "Qwen2ForCausalLM": "qwen2",
    "InternLM2ForCausalLM": "internlm2",
}
# Validation splits a PyTorchCheckpoint of these over the ranks. Any other runs whole, in transformers.
SLICED_FAMILIES = ("llama", "mistral", "qwen2")

# The classes of tensorrt_llm.models 1.2.1 that have a from_hugging_face, and the text decoders that each loads.
_LOADED_BY = {
    "BaichuanForCausalLM": ("BaichuanForCausalLM", "BaiChuanForCausalLM"),
    "ChatGLMForCausalLM": ("ChatGLMForCausalLM", "ChatGLMForConditionalGeneration", "ChatGLMModel", "GLMModel"),
    "CohereForCausalLM": ("CohereForCausalLM",),
    "DeepseekForCausalLM": ("DeepseekForCausalLM",),
    "DeepseekV2ForCausalLM": ("DeepseekV2ForCausalLM",),
    "FalconForCausalLM": ("FalconForCausalLM", "RWForCausalLM"),
    "GemmaForCausalLM": ("GemmaForCausalLM", "Gemma2ForCausalLM", "Gemma3ForCausalLM"),
    "GPTForCausalLM": (
        "GPT2LMHeadModel",
        "GPT2LMHeadCustomModel",
        "GPTBigCodeForCausalLM",
        "JAISLMHeadModel",
        "NemotronForCausalLM",
        "Starcoder2ForCausalLM",
    ),
    "GPTJForCausalLM": ("GPTJForCausalLM",),
    "LLaMAForCausalLM": (
        "ArcticForCausalLM",
        "ExaoneForCausalLM",
        "GraniteForCausalLM",
        "GraniteMoeForCausalLM",
        "InternLMForCausalLM",
        "LlamaForCausalLM",
        "MistralForCausalLM",
        "MixtralForCausalLM",
        "SkyworkForCausalLM",
    ),
    "Phi3ForCausalLM": ("Phi3ForCausalLM", "Phi3SmallForCausalLM", "PhiMoEForCausalLM"),
    "PhiForCausalLM": ("PhiForCausalLM",),
    "QWenForCausalLM": (
        "QWenForCausalLM",
        "QWenLMHeadModel",
        "Qwen2ForCausalLM",
        "Qwen2MoeForCausalLM",
        "Qwen3ForCausalLM",
        "Qwen3MoeForCausalLM",
    ),
}
TENSORRT_LLM_CLASSES = {architecture: name for name, loads in _LOADED_BY.items() for architecture in loads}

# TensorRT-LLM builds these from rank files, but only its example scripts write those from Hugging Face weights.
SCRIPT_ONLY = frozenset(
    {
        "BloomForCausalLM",
        "DbrxForCausalLM",
        "GPTNeoXForCausalLM",
        "MPTForCausalLM",
        "MptForCausalLM",
        "OPTForCausalLM",
    }
)

# The text decoders on TensorRT-LLM 1.3.0's page of supported models. It may load others.
PYTORCH_BACKEND = frozenset(
    {
        "AfmoeForCausalLM",
        "Cohere2ForCausalLM",
        "DeciLMForCausalLM",
        "DeepseekV3ForCausalLM",
        "DeepseekV32ForCausalLM",
        "DeepseekV4ForCausalLM",
        "Exaone4ForCausalLM",
        "ExaoneMoEForCausalLM",
        "Gemma3ForCausalLM",
        "Gemma4AssistantForCausalLM",
        "Glm4MoeForCausalLM",
        "GlmMoeDsaForCausalLM",
        "GptOssForCausalLM",
        "KimiLinearForCausalLM",
        "LagunaForCausalLM",
        "LlamaForCausalLM",
        "MistralForCausalLM",
        "MixtralForCausalLM",
        "NemotronForCausalLM",
        "NemotronHForCausalLM",
        "NemotronNASForCausalLM",
        "Phi3ForCausalLM",
        "Qwen2ForCausalLM",
        "Qwen3ForCausalLM",
        "Qwen3MoeForCausalLM",
        "Qwen3NextForCausalLM",
        "Qwen3_5MoeForCausalLM",
        "Qwen4ExpForCausalLM",
    }
)

Converter = Literal["native", "tensorrt-llm"]


def converter_of(architecture: str) -> Converter | None:
    """What writes the unquantized rank files. With None, the only output is a PyTorchCheckpoint."""
    if architecture in NATIVE_FAMILIES:
        return "native"
    return "tensorrt-llm" if architecture in TENSORRT_LLM_CLASSES else None


def is_known(architecture: str) -> bool:
    """Whether we know how its layers are made, beyond what config.json says."""
    return converter_of(architecture) is not None or architecture in SCRIPT_ONLY


def is_text_decoder(architecture: str) -> bool:
    return is_known(architecture) or architecture.endswith(("ForCausalLM", "LMHeadModel"))
