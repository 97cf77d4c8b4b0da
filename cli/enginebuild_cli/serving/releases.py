"""Which release of TensorRT-LLM loads an artifact."""

from enginebuild_api.models.families import family_of
from enginebuild_api.preflight.library import release_of
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.serving.model import Model

LAST_WITH_ENGINES, _TENSORRT = "1.2.1", "10.14.1.48"
LATEST = "1.3.0"

# On 1.3's page of models and in transformers 4, but not known to be in 1.2.1.
_LATER_MODELS = ("Cohere2ForCausalLM", "Glm4MoeForCausalLM")
# The values of quant_algo that 1.2.1 knows by that name, and DeepSeek's quant_method.
_EARLY_FORMATS = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W8A16", "W4A16_AWQ", "W4A8_AWQ", "fp8")


def matching_image(model: Model, images: dict[str, str]) -> str:
    """The oldest that loads the artifact, of a server's images by their release."""
    if model.is_engine:
        return _for_engine(model, images[LAST_WITH_ENGINES])
    architecture = model.manifest.resolved.architecture or ""
    if not family_of(architecture).pytorch_backend:
        raise UnreadableInputError(
            f"--image: TensorRT-LLM {LATEST} does not list {architecture} as a model that it loads. "
            "Name an image that does load it."
        )
    if not (obstacle := _needs_latest(model, architecture)):
        return images[LAST_WITH_ENGINES]
    if LATEST not in images:
        raise UnreadableInputError(
            f"--image: {images[LAST_WITH_ENGINES]} has TensorRT-LLM {LAST_WITH_ENGINES}, and {obstacle}. "
            f"Name an image with {LATEST} or later, or use --server trtllm-serve."
        )
    return images[LATEST]


def _needs_latest(model: Model, architecture: str) -> str | None:
    if family_of(architecture).needs_transformers_5 or architecture in _LATER_MODELS:
        return f"{architecture} needs a later one"
    if (config := model.config) is None:
        return "without the checkpoint's config.json it is not known to load"
    # transformers 4 does not read rope_parameters, and would silently take its default rope.
    if release_of(str(config.get("transformers_version"))) >= (5,) or "rope_parameters" in config:
        return "the checkpoint's config.json is one of transformers 5"
    settings = config.get("quantization_config")
    if settings or model.has("hf_quant_config.json"):
        name = settings.get("quant_algo") or settings.get("quant_method") if isinstance(settings, dict) else None
        if name not in _EARLY_FORMATS:
            return f"that is not known to load the format {name or 'of hf_quant_config.json'}"
    return None


def _for_engine(model: Model, image: str) -> str:
    """An engine loads only with the versions that built it."""
    library, tensorrt = model.manifest.tools.get("tensorrt_llm"), model.manifest.tools.get("tensorrt")
    if library != LAST_WITH_ENGINES or release_of(tensorrt or _TENSORRT) != release_of(_TENSORRT):
        raise UnreadableInputError(
            f"--image: the engine needs TensorRT-LLM {library} with TensorRT {tensorrt or 'of that release'}, and "
            f"{image} has {LAST_WITH_ENGINES} with {_TENSORRT}. Name an image that has the engine's."
        )
    return image
