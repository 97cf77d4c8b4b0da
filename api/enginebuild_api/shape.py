"""What a model's config.json says about its shape."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.base import Record
from enginebuild_api.reasons import BuildError, Reason

# The architectures that the streaming converter reads.
NATIVE_FAMILIES = {"LlamaForCausalLM": "llama", "MistralForCausalLM": "mistral", "Qwen2ForCausalLM": "qwen2"}


class ModelShape(Record):
    architecture: str
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_size: int
    intermediate_size: int
    vocab_size: int
    max_positions: int
    activation: str = "silu"
    norm_epsilon: float = 1e-6
    rope_base: float = 10000.0
    # As in transformers 4's `rope_scaling`, always with the key `rope_type`.
    rope_scaling: dict[str, Any] | None = None
    sliding_window: int | None = None
    tied_embeddings: bool = False
    qkv_bias: bool = False
    attention_output_bias: bool = False
    mlp_bias: bool = False
    dtype: str | None = None
    # The `quant_method` of a source that is already quantized.
    quantized_with: str | None = None

    @property
    def family(self) -> str | None:
        return NATIVE_FAMILIES.get(self.architecture)


def read_shape(config: Mapping[str, Any]) -> ModelShape:
    """Reads a Hugging Face config.json, as written by transformers 4 or 5."""
    architecture = _architecture(config)
    hidden_size, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    is_qwen = NATIVE_FAMILIES[architecture] == "qwen2"
    attention_bias = bool(config.get("attention_bias"))
    try:
        rope_base, rope_scaling = _rope(config)
        quantization = config.get("quantization_config")
        return ModelShape(
            architecture=architecture,
            layers=_size(config, "num_hidden_layers"),
            hidden_size=hidden_size,
            heads=heads,
            kv_heads=_size(config, "num_key_value_heads", heads),
            head_size=_size(config, "head_dim", hidden_size // heads),
            intermediate_size=_size(config, "intermediate_size"),
            vocab_size=_size(config, "vocab_size"),
            max_positions=_size(config, "max_position_embeddings", 2048),
            activation=config.get("hidden_act", "silu"),
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            rope_base=rope_base,
            rope_scaling=rope_scaling,
            sliding_window=config.get("sliding_window") if config.get("use_sliding_window", not is_qwen) else None,
            tied_embeddings=bool(config.get("tie_word_embeddings")),
            qkv_bias=is_qwen or attention_bias,
            attention_output_bias=attention_bias and not is_qwen,
            mlp_bias=bool(config.get("mlp_bias")),
            dtype=config.get("dtype") or config.get("torch_dtype"),
            quantized_with=str(quantization.get("quant_method", "unknown")) if quantization else None,
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise BuildError(
            Reason.SOURCE_CORRUPT, f"spec.model: config.json has a value of the wrong type: {error}"
        ) from None


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else None
    if name is None or name not in NATIVE_FAMILIES:
        found = f"the architecture {name} is not supported" if name else "config.json names no architecture"
        raise BuildError(Reason.UNSUPPORTED_MODEL, f"spec.model: {found}. Use one of {', '.join(NATIVE_FAMILIES)}.")
    return name


def _size(config: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or value < 1:
        raise BuildError(
            Reason.SOURCE_CORRUPT, f"spec.model: config.json needs a positive integer {key}, not {value!r}."
        )
    return value


def _rope(config: Mapping[str, Any]) -> tuple[float, dict[str, Any] | None]:
    """transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes both inside `rope_parameters`."""
    scaling = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    base = scaling.pop("rope_theta", None) or config.get("rope_theta") or 10000.0
    old_name = scaling.pop("type", "default")
    kind = scaling.setdefault("rope_type", old_name)
    return float(base), None if kind == "default" else scaling
