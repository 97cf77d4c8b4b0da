"""What a model's config.json says about its shape."""

import reprlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.families import family_of
from enginebuild_api.models.family import Axis, Family, Module
from enginebuild_api.models.rotary import ROPE_NUMBERS
from enginebuild_api.models.spellings import respelled
from enginebuild_api.records import Record

_MAX_WINDOW_LAYERS = 28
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
    # The share of each head that rope turns.
    rotary_share: float = 1.0
    sliding_window: int | None = None
    # Only some layers use the window.
    mixed_windows: bool = False
    # Zero for a dense model, as are the four after it.
    experts: int = 0
    experts_per_token: int = 0
    expert_size: int = 0
    shared_expert_size: int = 0
    # The leading layers that have a plain MLP in place of experts.
    dense_layers: int = 0
    # Some other layers have one too, or it is only every nth that has experts.
    mixed_mlps: bool = False
    # The weights of a token's experts are scaled to sum to 1.
    renormalizes: bool = True
    # A second MLP, as wide as the hidden size.
    residual_mlp: bool = False
    # What latent attention caches for a token in a layer.
    latent_kv_size: int = 0
    tied_embeddings: bool = False
    qkv_bias: bool = False
    attention_output_bias: bool = False
    mlp_bias: bool = False
    dtype: str | None = None
    # The `quant_method` of a source that is already quantized.
    quantized_with: str | None = None
    # What it gives for a text: the next token's logits, a score head's outputs, or its last hidden states.
    task: Literal["generate", "score", "embed"] = "generate"
    # The decoder lies inside a model that also has towers for images or sound.
    wrapped: bool = False

    @property
    def family(self) -> Family:
        return family_of(self.architecture)

    @property
    def beyond_rank_files(self) -> str | None:
        """What this model of a native family has, and its rank files cannot."""
        if self.rope_scaling and self.rope_scaling["rope_type"] not in ROPE_NUMBERS:
            return f"{self.rope_scaling['rope_type']} rope scaling, only {', '.join(ROPE_NUMBERS)} or none"
        if self.rotary_share != 1:
            return f"a partial_rotary_factor ({self.rotary_share})"
        if self.attention_output_bias and all(each.bias != "attention_output_bias" for each in self.family.modules):
            return "a bias on the attention's output"
        if self.family.may_have_experts and (not self.experts or self.mixed_mlps):
            return "a layer without several experts"
        if self.experts and self.activation != "silu":
            return f"experts with the activation {self.activation[:100]}, only silu"
        return "a sliding window on only some layers" if self.mixed_windows else None

    def locate(self, name: str, rows: range) -> Iterable[tuple[str, range]]:
        """The stored tensors and rows that hold these rows of a tensor that the family's layer names."""
        return self.family.locate(name, rows, self) if self.family.locate else [(name, rows)]

    def units(self, axis: Axis) -> tuple[int, int]:
        """How many things that ranks never split lie along an axis, and how long each is."""
        return {
            Axis.HIDDEN: (1, self.hidden_size),
            Axis.ONE_HEAD: (1, self.head_size),
            Axis.EXPERTS: (1, self.experts),
            Axis.HEADS: (self.heads, self.head_size),
            Axis.KV_HEADS: (self.kv_heads, self.head_size),
            Axis.INTERMEDIATE: (self.intermediate_size, 1),
            Axis.ONE_EXPERT: (self.expert_size, 1),
        }[axis]

    def kinds(self, module: Module) -> tuple[str, ...]:
        return ("weight", "bias") if module.bias and getattr(self, module.bias) else ("weight",)


def read_shape(config: object) -> ModelShape:
    """Reads a Hugging Face config.json, as written by transformers 4 or 5, to mean what it means to transformers."""
    if not isinstance(config, Mapping):
        raise _corrupt(f"must be a JSON object, not {type(config).__name__}")
    architecture = _architecture(config)
    try:
        return _decoder(respelled(config, family_of(architecture)), architecture)
    except BuildError as error:
        if family_of(architecture).known:
            raise
        raise _unsupported(
            f"{architecture} is not supported: its {error.message}", "Use a decoder-only transformer."
        ) from None


def _decoder(values: Mapping[str, Any], architecture: str) -> ModelShape:
    family = family_of(architecture)
    layers = _size(values, "num_hidden_layers", most=_MAX_COUNT)
    hidden_size, heads = _size(values, "hidden_size"), _size(values, "num_attention_heads", most=_MAX_COUNT)
    kv_heads, head_size = _size(values, "num_key_value_heads", heads), _size(values, "head_dim", hidden_size // heads)
    if heads % kv_heads:
        raise _corrupt(f"needs a num_key_value_heads that divides num_attention_heads ({heads}), not {kv_heads}")
    if family.native and head_size % 2:
        raise _corrupt(f"needs an even head_dim, since rope turns pairs of values, not {head_size}")
    max_positions = _size(values, "max_position_embeddings")
    rope_base, rotary_share, rope_scaling = _rope(values, max_positions)
    windowed = set(windowed_layers(values, family))
    attention_bias, mlp_bias = (
        bool(key and _typed(values, key, False)) for key in (family.attention_bias_key, family.mlp_bias_key)
    )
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
        rotary_share=rotary_share,
        sliding_window=_size(values, "sliding_window") if True in windowed else None,
        mixed_windows=len(windowed) > 1,
        residual_mlp=_typed(values, "residual_mlp", False),
        latent_kv_size=_count(values, "kv_lora_rank") + _count(values, "qk_rope_head_dim"),
        tied_embeddings=_typed(values, "tie_word_embeddings", False),
        qkv_bias=attention_bias or family.always_qkv_bias,
        attention_output_bias=attention_bias,
        mlp_bias=mlp_bias,
        dtype=_typed(values, "dtype", "") or _typed(values, "torch_dtype", "") or None,
        quantized_with=str(quantization.get("quant_method", "unknown")) if quantization else None,
        **(_experts(values, layers) if family.may_have_experts else {}),
    )


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    if not (isinstance(names, list) and names and isinstance(names[0], str) and names[0].isidentifier()):
        raise _unsupported(
            "config.json names no architecture.", "Add the model's class to it, in the list `architectures`."
        )
    return names[0][:100]


def _experts(config: Mapping[str, Any], layers: int) -> dict[str, Any]:
    experts = _count(config, "num_local_experts")
    if experts < 2:
        return {}
    size = _size(config, "moe_intermediate_size", _size(config, "intermediate_size"))
    shared = _count(config, "shared_expert_intermediate_size") or size * _count(config, "n_shared_experts")
    return {
        "experts": experts,
        "experts_per_token": _size(config, "num_experts_per_tok", 2),
        "expert_size": size,
        "shared_expert_size": shared,
        "dense_layers": min(_count(config, "first_k_dense_replace"), layers),
        "mixed_mlps": bool(config.get("mlp_only_layers")) or _count(config, "decoder_sparse_step") > 1,
        "renormalizes": bool(config.get("norm_topk_prob", True)),
    }


def _rope(config: Mapping[str, Any], max_positions: int) -> tuple[float, float, dict[str, Any] | None]:
    """transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes both inside `rope_parameters`."""
    scaling: dict[str, Any] = dict(_typed(config, "rope_scaling", {}) or _typed(config, "rope_parameters", {}))
    base = _number(scaling, "rope_theta", _number(config, "rope_theta", 10000.0))
    share = _number(scaling, "partial_rotary_factor", _number(config, "partial_rotary_factor", 1.0))
    kind = _typed(scaling, "rope_type", _typed(scaling, "type", "default"))
    if kind == "default":
        return base, share, None
    if kind not in ROPE_NUMBERS:
        return base, share, {"rope_type": kind[:100]}
    dropped = ("type", "rope_theta", "partial_rotary_factor")
    scaling = {key: value for key, value in scaling.items() if key not in dropped and value is not None}
    if "original_max_position_embeddings" in ROPE_NUMBERS[kind]:
        # Spelled out, because TensorRT-LLM's default is not transformers'.
        scaling.setdefault("original_max_position_embeddings", max_positions)
    for key in ROPE_NUMBERS[kind]:
        _number(scaling, key)
    return base, share, scaling | {"rope_type": kind}


def windowed_layers(config: Mapping[str, Any], family: Family) -> list[bool]:
    """Whether each layer of a respelled config attends within a window, as a pattern that repeats."""
    if family.windows == "none" or not config.get("sliding_window"):
        return [False]
    if family.windows == "all":
        return [True]
    if not _typed(config, "use_sliding_window", family.windows == "pattern"):
        return [False]
    if kinds := _typed(config, "layer_types", list[Any]()):
        return [kind == "sliding_attention" for kind in kinds]
    if family.windows == "upper":
        first = _typed(config, "max_window_layers", _MAX_WINDOW_LAYERS)
        return [layer >= first for layer in range(config["num_hidden_layers"])]
    if family.window_period:
        return [True] * (_size(config, "sliding_window_pattern", family.window_period, _MAX_COUNT) - 1) + [False]
    return [True]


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


def _count(config: Mapping[str, Any], key: str) -> int:
    return _size(config, key) if config.get(key) else 0


def _number(config: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
        raise _corrupt(f"needs a positive number for {key}, not {reprlib.repr(value)}")
    return float(value)


def _corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, "spec.model", f"config.json {problem}.")


def _unsupported(message: str, remedy: str) -> BuildError:
    return BuildError(Reason.UNSUPPORTED_MODEL, "spec.model", message, remedy)
