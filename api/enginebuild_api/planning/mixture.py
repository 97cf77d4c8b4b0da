"""Which parts of a model get which format, as far as the spec and config.json tell."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from enginebuild_api.formats import FORMATS, Format
from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.models.family import LAYERS
from enginebuild_api.models.parameters import count_parameters
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.auto import auto_formats, suits_experts
from enginebuild_api.planning.quantized import set_format
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.quantization import Quantization


class Part(Enum):
    """Modules of a layer that loaders join, and that so have one format."""

    QKV = auto()
    ATTENTION_OUTPUT = auto()
    GATE_UP = auto()
    DOWN = auto()
    SHARED_GATE_UP = auto()
    SHARED_DOWN = auto()
    EXPERTS = auto()


class Placed(NamedTuple):
    """A part of one layer."""

    part: Part
    weights: float
    # Several where its names are not known, or a pattern splits it. None is for what no pattern names.
    formats: frozenset[Format | None]


# Names are not in config.json. These are the usual ones, for a family whose layer we do not know.
_WRAPPED_LAYERS = ("model.language_model.layers", "language_model.model.layers")
_MLPS = ("mlp", "feed_forward", "mixer")
_SHARED = ("mlp.shared_experts", "mlp.shared_expert", "feed_forward.shared_expert", "mixer.shared_experts")
_EXPERTS = ("mlp.experts", "block_sparse_moe.experts", "feed_forward.experts", "mixer.experts", "experts")
_NAMES = {
    Part.QKV: ["self_attn.q_proj", "self_attn.qkv_proj", "mixer.q_proj"],
    Part.ATTENTION_OUTPUT: ["self_attn.o_proj", "mixer.o_proj"],
    Part.GATE_UP: [*(f"{block}.up_proj" for block in _MLPS), "mlp.gate_up_proj"],
    Part.DOWN: [f"{block}.down_proj" for block in _MLPS],
    Part.SHARED_GATE_UP: [f"{block}.up_proj" for block in _SHARED],
    Part.SHARED_DOWN: [f"{block}.down_proj" for block in _SHARED],
}


def formats_in_use(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel | None) -> dict[Format, set[Part]]:
    """Each format that may quantize some weights, and the parts that it may be on."""
    asked = spec.quantization
    if spec.has_rank_files or spec.diffusion:
        return {asked.scheme: set(Part)} if asked.scheme.weights else {}
    choices = auto_formats(spec, shape, gpu) if asked.is_auto else [asked.scheme]
    # A pattern may name a module that is not among the usual ones.
    found: dict[Format, set[Part]] = {} if shape.family.standard else {each: set() for each in asked.schemes}
    for part, scheme in dict.fromkeys((it.part, each) for it in placed(asked, shape) for each in it.formats):
        for each in [scheme] if scheme else [chosen(spec, shape, part, choice) for choice in choices]:
            found.setdefault(each, set()).add(part)
    return {each: found[each] for each in FORMATS.values() if each.weights and each in found}


def chosen(spec: EngineBuildSpec, shape: ModelShape, part: Part, choice: Format) -> Format:
    """What a part that no pattern names gets. auto gives experts no format that their loader lacks."""
    unsuited = spec.quantization.is_auto and part is Part.EXPERTS and not suits_experts(spec, shape, choice)
    return FORMATS["none"] if unsuited else choice


def placed(asked: Quantization, shape: ModelShape) -> tuple[Placed, ...]:
    return _remembered(asked.model_dump_json(include={"overrides", "exclude_modules"}), shape.model_dump_json())


@lru_cache(maxsize=64)
def _remembered(patterns: str, shape: str) -> tuple[Placed, ...]:
    """Several rules ask, and again for each fix that is tried."""
    return tuple(_placed(Quantization.model_validate_json(patterns), ModelShape.model_validate_json(shape)))


def _placed(asked: Quantization, shape: ModelShape) -> Iterator[Placed]:
    """Layers with a plain MLP are taken to come first, and each layer to have an equal share of a part's weights."""
    paths = (
        [LAYERS] if shape.family.standard else [LAYERS, *(_WRAPPED_LAYERS if shape.wrapped else ["backbone.layers"])]
    )
    for part, weights, layers in _parts(shape):
        if not (asked.overrides or asked.exclude_modules):
            yield Placed(part, weights, frozenset([None]))
            continue
        for layer in layers:
            starts = [f"{path}.{layer}" for path in paths]
            if part is Part.EXPERTS:
                formats = _of_experts(asked, shape, starts)
            else:
                names = _NAMES[part][: 1 if shape.family.standard else None]
                formats = frozenset([set_format(asked, *map(".".join, product(starts, names)))])
            yield Placed(part, weights / len(layers), formats)


def _parts(shape: ModelShape) -> list[tuple[Part, float, range]]:
    """Those that the model has, with their weights and layers."""
    count, every = count_parameters(shape), range(shape.layers)
    plain, sparse = (every[: shape.dense_layers], every[shape.dense_layers :]) if shape.experts else (every, range(0))
    per_width = shape.hidden_size * (2 + shape.family.gated_mlp)
    shared = shape.expert_layers * per_width * shape.shared_expert_size
    down = shape.hidden_size / per_width
    # What is neither of these, such as a residual MLP, goes with the plain MLP, or else with the shared one.
    shared, dense = (shared, count.mlp - shared) if plain else (count.mlp, 0)
    parts = [
        (Part.QKV, count.query_and_output / 2 + count.key_and_value, every),
        (Part.ATTENTION_OUTPUT, count.query_and_output / 2, every),
        (Part.GATE_UP, dense * (1 - down), plain),
        (Part.DOWN, dense * down, plain),
        (Part.SHARED_GATE_UP, shared * (1 - down), sparse),
        (Part.SHARED_DOWN, shared * down, sparse),
        (Part.EXPERTS, count.experts, sparse),
    ]
    return [(part, weights, layers) for part, weights, layers in parts if weights and layers]


def _of_experts(asked: Quantization, shape: ModelShape, starts: list[str]) -> frozenset[Format | None]:
    """Where their block's name is not known, a pattern is sure to cover them only if it says `experts`."""
    ends = (0, shape.experts - 1)
    if shape.family.standard:
        names = (name for module in shape.family.modules if module.stacked for name, _ in module.sources(ends))
        return frozenset(set_format(asked, f"{starts[0]}.{name}") for name in names)
    patterns = [*asked.exclude_modules, *(pattern for each in asked.overrides for pattern in each.modules)]
    naming = Quantization.model_construct(exclude_modules=[each for each in patterns if "experts" in each])
    found: set[Format | None] = set()
    for expert, matrix in product(ends, ("up_proj", "down_proj")):
        spellings = [[f"{start}.{block}.{expert}.{matrix}" for start in starts] for block in _EXPERTS]
        named = [names for names in spellings if set_format(naming, *names)]
        found |= {set_format(asked, *names) for names in named or spellings}
    return frozenset(found)
