"""What a model's config.json says about its shape."""

import reprlib
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from enginebuild_api.base import Record
from enginebuild_api.reasons import BuildError, Reason

# The architectures that the streaming converter reads.
NATIVE_FAMILIES = {"LlamaForCausalLM": "llama", "MistralForCausalLM": "mistral", "Qwen2ForCausalLM": "qwen2"}

# What transformers assumes for a key that config.json leaves out.
_FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
}
_QWEN_FULL_ATTENTION_LAYERS = 28
# The kinds of rope scaling that TensorRT-LLM applies to these families, and the numbers that each needs.
_ROPE_NUMBERS = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    "yarn": ("factor", "original_max_position_embeddings"),
}
# Far beyond any model. Code that loops over layers or heads relies on the first.
_MAX_COUNT = 1 << 14
_MAX_SIZE = (1 << 31) - 1

_Value = TypeVar("_Value")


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


def read_shape(config: object) -> ModelShape:
    """Reads a Hugging Face config.json, as written by transformers 4 or 5, to mean what it means to transformers."""
    if not isinstance(config, Mapping):
        raise _corrupt(f"must be a JSON object, not {type(config).__name__}")
    architecture = _architecture(config)
    family = NATIVE_FAMILIES[architecture]
    values = {**_FAMILY_DEFAULTS[family], **config}
    layers = _size(values, "num_hidden_layers", most=_MAX_COUNT)
    hidden_size, heads = _size(values, "hidden_size"), _size(values, "num_attention_heads", most=_MAX_COUNT)
    kv_heads, head_size = _size(values, "num_key_value_heads", heads), _size(values, "head_dim", hidden_size // heads)
    if heads % kv_heads:
        raise _corrupt(f"needs a num_key_value_heads that divides num_attention_heads ({heads}), not {kv_heads}")
    if head_size % 2:
        raise _corrupt(f"needs an even head_dim, since rope turns pairs of values, not {head_size}")
    max_positions = _size(values, "max_position_embeddings")
    rope_base, rope_scaling = _rope(values, max_positions)
    # Only Llama's layers read the two bias keys.
    attention_bias = family == "llama" and _typed(values, "attention_bias", False)
    quantization: dict[str, Any] = _typed(values, "quantization_config", {})
    return ModelShape(
        architecture=architecture,
        layers=layers,
        hidden_size=hidden_size,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        intermediate_size=_size(values, "intermediate_size"),
        vocab_size=_size(values, "vocab_size"),
        max_positions=max_positions,
        activation=_typed(values, "hidden_act", "silu"),
        norm_epsilon=_number(values, "rms_norm_eps", 1e-6),
        rope_base=rope_base,
        rope_scaling=rope_scaling,
        sliding_window=_size(values, "sliding_window") if _has_window(values, family, layers) else None,
        tied_embeddings=_typed(values, "tie_word_embeddings", False),
        qkv_bias=attention_bias or family == "qwen2",
        attention_output_bias=attention_bias,
        mlp_bias=family == "llama" and _typed(values, "mlp_bias", False),
        dtype=_typed(values, "dtype", "") or _typed(values, "torch_dtype", "") or None,
        quantized_with=str(quantization.get("quant_method", "unknown")) if quantization else None,
    )


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else None
    if name is None or name not in NATIVE_FAMILIES:
        found = f"the architecture {name} is not supported" if name else "config.json names no architecture"
        raise _unsupported(f"{found}. Use one of {', '.join(NATIVE_FAMILIES)}")
    return name


def _rope(config: Mapping[str, Any], max_positions: int) -> tuple[float, dict[str, Any] | None]:
    """transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes both inside `rope_parameters`."""
    scaling: dict[str, Any] = dict(_typed(config, "rope_scaling", {}) or _typed(config, "rope_parameters", {}))
    base = _number(scaling, "rope_theta", _number(config, "rope_theta", 10000.0))
    if _number(scaling, "partial_rotary_factor", _number(config, "partial_rotary_factor", 1.0)) != 1:
        raise _unsupported("a partial_rotary_factor is not supported. Use a model that applies rope to whole heads")
    kind = _typed(scaling, "rope_type", _typed(scaling, "type", "default"))
    if kind == "default":
        return base, None
    if kind not in _ROPE_NUMBERS:
        raise _unsupported(f"{kind} rope scaling is not supported. Use a model with {', '.join(_ROPE_NUMBERS)} or none")
    dropped = ("type", "rope_theta", "partial_rotary_factor")
    scaling = {key: value for key, value in scaling.items() if key not in dropped and value is not None}
    if "original_max_position_embeddings" in _ROPE_NUMBERS[kind]:
        # Spelled out, because TensorRT-LLM's default is not transformers'.
        scaling.setdefault("original_max_position_embeddings", max_positions)
    for key in _ROPE_NUMBERS[kind]:
        _number(scaling, key)
    return base, scaling | {"rope_type": kind}


def _has_window(config: Mapping[str, Any], family: str, layers: int) -> bool:
    if family == "llama" or config["sliding_window"] is None:
        return False
    if family == "mistral":
        return True
    if not _typed(config, "use_sliding_window", False):
        return False
    first = _typed(config, "max_window_layers", _QWEN_FULL_ATTENTION_LAYERS)
    kinds: list[Any] = _typed(config, "layer_types", [])
    windowed = {kind == "sliding_attention" for kind in kinds} or {layer >= first for layer in range(layers)}
    if len(windowed) > 1:
        raise _unsupported("a sliding window on only some layers is not supported. Set use_sliding_window to false")
    return True in windowed


def _typed(config: Mapping[str, Any], key: str, default: _Value) -> _Value:
    """The key's value, which must have the default's type. Null counts as absent."""
    value = config.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise _corrupt(f"needs a {key} of type {type(default).__name__}, not {reprlib.repr(value)}")
    return value


def _size(config: Mapping[str, Any], key: str, default: int | None = None, most: int = _MAX_SIZE) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not 1 <= value <= most:
        raise _corrupt(f"needs an integer {key} from 1 to {most}, not {reprlib.repr(value)}")
    return value


def _number(config: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
        raise _corrupt(f"needs a positive number for {key}, not {reprlib.repr(value)}")
    return float(value)


def _corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, f"spec.model: config.json {problem}.")


def _unsupported(problem: str) -> BuildError:
    return BuildError(Reason.UNSUPPORTED_MODEL, f"spec.model: {problem}.")
