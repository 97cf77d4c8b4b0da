"""What a model's config.json says about its shape."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from enginebuild_api.errors import BuildError
from enginebuild_api.models.blocks import read_blocks
from enginebuild_api.models.families import family_of
from enginebuild_api.models.family import Axis, Family, Module
from enginebuild_api.models.kinds import is_wrapped, task_of, tower_weights
from enginebuild_api.models.rotary import ROPE_NUMBERS
from enginebuild_api.models.spellings import respelled
from enginebuild_api.models.stored import read_quantization
from enginebuild_api.models.values import MAX_COUNT, corrupt, count, number, size, typed, unsupported
from enginebuild_api.records import Record

_MAX_WINDOW_LAYERS = 28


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
    # Zero for a dense model, as are the five after it.
    experts: int = 0
    experts_per_token: int = 0
    expert_size: int = 0
    shared_expert_size: int = 0
    # The layers that have a plain MLP in place of experts.
    dense_layers: int = 0
    # Set where experts work on a narrower copy of the hidden states.
    expert_input_size: int = 0
    # In hybrids: the layers with Mamba or linear attention, and the weights of that in one of them.
    recurrent_layers: int = 0
    recurrent_weights: int = 0
    layers_without_attention: int = 0
    layers_without_mlp: int = 0
    # The weights of one layer's attention, where it is more than four plain matrices.
    attention_weights: int = 0
    # The layers for multi-token prediction, which follow the decoder's.
    mtp_layers: int = 0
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
    # Then, what a stored weight takes with its scales: in the experts, and in the other linear modules.
    expert_bits: float | None = None
    linear_bits: float | None = None
    # What it gives for a text: the next token's logits, a score head's outputs, or its last hidden states.
    task: Literal["generate", "score", "embed"] = "generate"
    # The decoder lies inside a model that also has towers for images or sound.
    wrapped: bool = False
    # An estimate, with the projector's.
    tower_weights: int = 0
    # config.json names code that comes with the model.
    own_code: bool = False

    @property
    def family(self) -> Family:
        return family_of(self.architecture)

    @property
    def expert_layers(self) -> int:
        return self.layers - self.layers_without_mlp - self.dense_layers if self.experts else 0

    @property
    def plain_mlp_size(self) -> int:
        """Zero where every MLP is one of experts."""
        return self.intermediate_size if self.dense_layers or not self.experts else 0

    @property
    def attention_layers(self) -> int:
        return self.layers - self.layers_without_attention

    @property
    def beyond_rank_files(self) -> str | None:
        """What this model of a native family has, and its rank files cannot."""
        if self.rope_scaling and self.rope_scaling["rope_type"] not in ROPE_NUMBERS:
            return f"{self.rope_scaling['rope_type']} rope scaling, only {', '.join(ROPE_NUMBERS)} or none"
        if self.rotary_share != 1:
            return f"a partial_rotary_factor ({self.rotary_share})"
        if self.attention_output_bias and all(each.bias != "attention_output_bias" for each in self.family.modules):
            return "a bias on the attention's output"
        if self.family.may_have_experts and (not self.experts or self.dense_layers):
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
        raise corrupt(f"must be a JSON object, not {type(config).__name__}")
    architecture = _architecture(config)
    task, wrapped = task_of(architecture, config), is_wrapped(architecture, config)
    try:
        shape = _decoder(respelled(config, family_of(architecture)), architecture)
        towers = tower_weights(config, shape.hidden_size) if wrapped else 0
    except BuildError as error:
        if family_of(architecture).known:
            raise
        raise unsupported(
            f"{architecture} is not supported: its {error.message}", "Use a decoder-only transformer."
        ) from None
    return shape.replace(task=task, wrapped=wrapped, tower_weights=towers, own_code=bool(config.get("auto_map")))


def _decoder(values: Mapping[str, Any], architecture: str) -> ModelShape:
    family = family_of(architecture)
    layers = size(values, "num_hidden_layers", most=MAX_COUNT)
    hidden_size, heads = size(values, "hidden_size"), size(values, "num_attention_heads", most=MAX_COUNT)
    kv_heads, head_size = size(values, "num_key_value_heads", heads), size(values, "head_dim", hidden_size // heads)
    if heads % kv_heads:
        raise corrupt(f"needs a num_key_value_heads that divides num_attention_heads ({heads}), not {kv_heads}")
    if family.native and head_size % 2:
        raise corrupt(f"needs an even head_dim, since rope turns pairs of values, not {head_size}")
    max_positions = size(values, "max_position_embeddings")
    rope_base, rotary_share, rope_scaling = _rope(values, max_positions)
    windowed = set(windowed_layers(values, family))
    attention_bias, mlp_bias = (
        bool(key and typed(values, key, False)) for key in (family.attention_bias_key, family.mlp_bias_key)
    )
    shape = ModelShape(
        architecture=architecture,
        layers=layers,
        hidden_size=hidden_size,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        intermediate_size=size(values, "intermediate_size"),
        vocab_size=size(values, "vocab_size"),
        max_positions=max_positions,
        activation=typed(values, "hidden_act", "silu"),
        norm_epsilon=number(values, "rms_norm_eps", 1e-6),
        rope_base=rope_base,
        rope_scaling=rope_scaling,
        rotary_share=rotary_share,
        sliding_window=size(values, "sliding_window") if True in windowed else None,
        mixed_windows=len(windowed) > 1,
        residual_mlp=typed(values, "residual_mlp", False),
        latent_kv_size=count(values, "kv_lora_rank") + count(values, "qk_rope_head_dim"),
        tied_embeddings=typed(values, "tie_word_embeddings", False),
        qkv_bias=attention_bias or family.always_qkv_bias,
        attention_output_bias=attention_bias,
        mlp_bias=mlp_bias,
        dtype=typed(values, "dtype", "") or typed(values, "torch_dtype", "") or None,
    )
    shape = shape.replace(**read_blocks(values, shape))
    return shape.replace(**read_quantization(values, has_experts=shape.experts > 0))


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    if not (isinstance(names, list) and names and isinstance(names[0], str) and names[0].isidentifier()):
        raise unsupported(
            "config.json names no architecture.", "Add the model's class to it, in the list `architectures`."
        )
    return names[0][:100]


def _rope(config: Mapping[str, Any], max_positions: int) -> tuple[float, float, dict[str, Any] | None]:
    """transformers 4 writes `rope_theta` and `rope_scaling`; 5 writes both inside `rope_parameters`."""
    scaling: dict[str, Any] = dict(typed(config, "rope_scaling", {}) or typed(config, "rope_parameters", {}))
    base = number(scaling, "rope_theta", number(config, "rope_theta", 10000.0))
    share = number(scaling, "partial_rotary_factor", number(config, "partial_rotary_factor", 1.0))
    kind = typed(scaling, "rope_type", typed(scaling, "type", "default"))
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
        number(scaling, key)
    return base, share, scaling | {"rope_type": kind}


def windowed_layers(config: Mapping[str, Any], family: Family) -> list[bool]:
    """Whether each layer of a respelled config attends within a window, as a pattern that repeats."""
    if family.windows == "none" or not config.get("sliding_window"):
        return [False]
    if family.windows == "all":
        return [True]
    if not typed(config, "use_sliding_window", family.windows == "pattern"):
        return [False]
    if kinds := typed(config, "layer_types", list[Any]()):
        return [kind == "sliding_attention" for kind in kinds]
    if family.windows == "upper":
        first = typed(config, "max_window_layers", _MAX_WINDOW_LAYERS)
        return [layer >= first for layer in range(config["num_hidden_layers"])]
    if family.window_period:
        return [True] * (size(config, "sliding_window_pattern", family.window_period, MAX_COUNT) - 1) + [False]
    return [True]
