"""All that differs between architectures. The defaults describe one that we know only by its config.json."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

EMBEDDING, LAYERS, FINAL_NORM, HEAD = "model.embed_tokens", "model.layers", "model.norm", "lm_head"
# Values of `mixed_fault` that several families have.
PREFIX_FAULT = "its decoder's modules lack the prefix that they have in the files, so none would find its format"
AMBIGUOUS_FAULT = "its class asserts that a checkpoint has one format"


class Axis(Enum):
    """What a tensor's rows or columns run along. Ranks split the last four."""

    HIDDEN = auto()
    ONE_HEAD = auto()
    EXPERTS = auto()
    HEADS = auto()
    KV_HEADS = auto()
    INTERMEDIATE = auto()
    ONE_EXPERT = auto()


class Module(NamedTuple):
    # In rank files.
    name: str
    # The source's modules whose rows it holds, one below the other. {} stands for an expert's number.
    parts: Mapping[str, Axis]
    # None for a norm.
    columns: Axis | None = None
    # The field of ModelShape that says whether it has a bias.
    bias: str | None = None

    @property
    def stacked(self) -> bool:
        """Whether it has a matrix for each expert."""
        return Axis.ONE_EXPERT in (self.columns, *self.parts.values())

    @property
    def router(self) -> bool:
        """Rank files hold one in float32, and it is never quantized."""
        return Axis.EXPERTS in self.parts.values()

    def sources(self, experts: Iterable[int]) -> list[tuple[str, Axis]]:
        """Its parts, for one expert after another if it is stacked."""
        numbers = experts if self.stacked else [0]
        return [(name.format(number), axis) for number in numbers for name, axis in self.parts.items()]


_QKV = {"self_attn.q_proj": Axis.HEADS, "self_attn.k_proj": Axis.KV_HEADS, "self_attn.v_proj": Axis.KV_HEADS}
# RMS norms before grouped-query attention and before a gated MLP.
STANDARD_LAYER = (
    Module("input_layernorm", {"input_layernorm": Axis.HIDDEN}),
    Module("attention.qkv", _QKV, Axis.HIDDEN, "qkv_bias"),
    Module("attention.dense", {"self_attn.o_proj": Axis.HIDDEN}, Axis.HEADS, "attention_output_bias"),
    Module("post_layernorm", {"post_attention_layernorm": Axis.HIDDEN}),
    Module("mlp.fc", {"mlp.gate_proj": Axis.INTERMEDIATE}, Axis.HIDDEN, "mlp_bias"),
    Module("mlp.gate", {"mlp.up_proj": Axis.INTERMEDIATE}, Axis.HIDDEN, "mlp_bias"),
    Module("mlp.proj", {"mlp.down_proj": Axis.HIDDEN}, Axis.INTERMEDIATE, "mlp_bias"),
)


def with_experts(layer: tuple[Module, ...], block: str, *, gate: str, up: str, down: str) -> tuple[Module, ...]:
    """A layer whose MLP is the source's `block`: a router, and experts whose modules have these names."""
    expert = f"{block}.experts.{{}}"
    return (
        *(module for module in layer if not module.name.startswith("mlp.")),
        Module("mlp.router", {f"{block}.gate": Axis.EXPERTS}, Axis.HIDDEN),
        # TensorRT-LLM applies the activation to the lower half.
        Module("mlp.fc", {f"{expert}.{up}": Axis.ONE_EXPERT, f"{expert}.{gate}": Axis.ONE_EXPERT}, Axis.HIDDEN),
        Module("mlp.proj", {f"{expert}.{down}": Axis.HIDDEN}, Axis.ONE_EXPERT),
    )


if TYPE_CHECKING:
    from enginebuild_api.models.shape import ModelShape

# From rows of a tensor that the family's `layer` names to the stored tensors and rows that hold them.
Locate = Callable[[str, range, "ModelShape"], Iterable[tuple[str, range]]]


@dataclass(frozen=True)
class Family:
    # Parted by spaces. One that ends in * stands for relatives that no family names.
    architectures: str

    # Our own converter reads a family that has these two.
    layer: tuple[Module, ...] = ()
    model_type: str | None = None
    locate: Locate | None = None
    # What its class in TensorRT-LLM needs in the config.json of rank files.
    rank_keys: Callable[["ModelShape"], Mapping[str, Any]] = lambda shape: {}

    # Otherwise, the class of tensorrt_llm.models 1.2.1 that converts it.
    library_class: str | None = None
    # That class picks its loader by words in the folder's name.
    library_folder: str = "model"
    library_needs_quant_config: bool = False
    # False where the class of its config comes only with the weights.
    library_reads_config: bool = True
    # The architecture that an engine's config may name in its place.
    runs_as: str | None = None
    # TensorRT-LLM 1.2.1 builds it, but only example scripts write its rank files.
    script_only: bool = False
    # It is on TensorRT-LLM 1.3.0's page of supported models.
    pytorch_backend: bool = False
    # That backend reads all of a layer's quantized experts from one tensor, as the source has them.
    stacked_experts: bool = False
    # That backend's modules go by the names that a MIXED_PRECISION checkpoint has for them. docs/models.md has sources.
    loads_mixed: bool = False
    # Its class also hands the experts their entry itself. Without that, some releases leave them unquantized.
    mixed_experts: bool = False
    # Why it loads no such checkpoint, where that is known.
    mixed_fault: str | None = None
    # transformers 4.57 lacks it, or holds its experts in a form that cannot be streamed.
    needs_transformers_5: bool = False
    # No transformers holds its experts in a form that can be streamed, so they cannot be quantized.
    opaque_experts: bool = False

    # What its config class assumes, and which keys it reads.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    attention_bias_key: str | None = "attention_bias"
    mlp_bias_key: str | None = None
    always_qkv_bias: bool = False
    # intermediate_size counts the gate and the up projection together.
    joint_intermediate_size: bool = False
    # Which layers a sliding_window applies to. With the last two, layer_types decides where a config has it.
    windows: Literal["none", "all", "upper", "pattern"] = "pattern"
    # In a pattern, one layer in this many attends to all tokens. None where none does.
    window_period: int | None = None

    # For counting its weights.
    gated_mlp: bool = True
    norms: int = 2
    head_norms: bool = False
    # transformers holds all of its attention's scores at once.
    eager_attention: bool = False
    # Its cache holds compressed keys, which transformers cannot reorder or window.
    compressed_cache: bool = False

    # The paths, within a layer, of the modules that TensorRT-LLM takes adapters for. None for the usual ones.
    adaptable: tuple[str, ...] | None = None
    context_parallel: bool = False
    # Options of trtllm-build that only some families take.
    engine_options: tuple[str, ...] = ()
    needs_gemm_plugin: bool = False
    key_outliers: bool = False
    two_rope_bases: bool = False
    overflows_float16: bool = False

    def __post_init__(self) -> None:
        if bool(self.layer) != bool(self.model_type) or (self.layer and self.library_class):
            raise TypeError(f"{self.architectures} needs layer and model_type together, and then no library_class")

    @property
    def native(self) -> bool:
        return bool(self.layer)

    @property
    def may_have_experts(self) -> bool:
        return not self.native or any(module.stacked for module in self.layer)

    @property
    def standard(self) -> bool:
        """Native, and stored under its layer's own names. Only these are quantized into rank files."""
        return self.native and not self.locate

    @property
    def known(self) -> bool:
        """Whether we know how its layers are made, beyond what config.json says."""
        return bool(self.native or self.library_class or self.script_only)

    @property
    def modules(self) -> tuple[Module, ...]:
        if not self.layer:
            raise TypeError(f"{self.architectures} has no layer for our converter to read")
        return self.layer

    def joined(self, experts: int = 0) -> list[list[str]]:
        """A layer's quantizable modules, in the groups that loaders join: those with one input, and all experts."""
        groups: dict[object, list[str]] = {}
        for module in self.layer or STANDARD_LAYER:
            if module.columns and not module.router:
                group = (module.name.partition(".")[0], module.stacked or module.columns)
                groups.setdefault(group, []).extend(name for name, _ in module.sources(range(experts)))
        return [names for names in groups.values() if names]
