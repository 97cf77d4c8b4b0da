"""Candidate fixes that several rules share. suggest.py keeps the first that passes."""

from collections.abc import Iterator
from dataclasses import replace

from enginebuild_api.formats import FORMATS, Format
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.preflight.findings import Fix, setting
from enginebuild_api.resources.spec import DEFAULT_GPUS_PER_NODE, EngineBuildSpec, Output

# Worlds that fill part of a node, or whole nodes.
_WORLDS = (1, 2, 4, *range(8, 65, 8), 96, 128, 256, 512, 1024)
_COMMON_GPUS = ("NVIDIA-L4", "NVIDIA-L40S", "NVIDIA-H100-80GB-HBM3", "NVIDIA-H200", "NVIDIA-B200")


def splits_heads(shape: ModelShape, ways: int) -> bool:
    return shape.heads % ways == 0 and (shape.kv_heads % ways == 0 or ways % shape.kv_heads == 0)


def layouts_by_size(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Layout]:
    """The fewest ranks first, and among equals the most tensor parallelism that stays inside a node."""
    node = spec.gpu.per_node or DEFAULT_GPUS_PER_NODE
    for world in _WORLDS:
        yield from sorted(_layouts_of(world, shape), key=lambda layout: (layout.tensor > node, layout.pipeline))


def larger_layouts(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Fix]:
    shards = spec.parallelism.layout.shards
    return (layout_fix(spec, layout) for layout in layouts_by_size(spec, shape) if layout.world > shards)


def nearest_layouts(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Fix]:
    """On the same ranks, then with another tensor size or fewer stages alone, then anything."""
    asked = replace(spec.parallelism.layout, moe_expert=1)

    def distance(layout: Layout) -> tuple[int, int]:
        return abs(layout.tensor - asked.tensor) + abs(layout.pipeline - asked.pipeline), layout.world

    sizes = [size for size in range(1, shape.heads + 1) if splits_heads(shape, size)]
    stages = [count for count in range(1, min(shape.layers, asked.pipeline)) if shape.layers % count == 0]
    others = [Layout(size, min(asked.pipeline, shape.layers), asked.context) for size in sizes]
    others += [Layout(asked.tensor, count, asked.context) for count in stages]
    same = _layouts_of(asked.world, shape)
    ordered = [*sorted(same, key=distance), *sorted(others, key=distance), *layouts_by_size(spec, shape)]
    yield from (layout_fix(spec, layout) for layout in dict.fromkeys(ordered) if layout != asked)


def layout_fix(spec: EngineBuildSpec, layout: Layout) -> Fix:
    fields = {"tensor": layout.tensor, "pipeline": layout.pipeline, "context": layout.context}
    asked = spec.parallelism.dump()
    changes = [f"parallelism.{name} to {size}" for name, size in fields.items() if asked[name] != size]
    dropped = [name for name in ("moeTensor", "moeExpert") if name in asked]
    text = f"Use {layout} on {layout.world} {'GPU' if spec.gpus else 'rank'}{'s' * (layout.world > 1)}: "
    text += f"set {' and '.join(changes)}" + (f", without {' and '.join(dropped)}." if dropped else ".")
    return Fix(text, {"parallelism": fields | dict.fromkeys(dropped)}, label=str(layout))


def field_of(spec: EngineBuildSpec, scheme: Format) -> str:
    """The field that asks for a format. Those that auto chooses among are its own."""
    asked = spec.quantization
    named = [index for index, each in enumerate(asked.overrides) if each.format == scheme.name != asked.format]
    return f"spec.quantization.overrides[{named[-1]}].format" if named else "spec.quantization.format"


def nearest_formats(spec: EngineBuildSpec, scheme: Format | None = None) -> Iterator[Fix]:
    """In place of `scheme`, wherever the spec names it. By default, and for auto's own, in place of `format`."""
    asked = spec.quantization
    old = scheme.name if scheme and scheme in asked.schemes else asked.format
    return _format_fixes(spec, old, _by_distance(old))


def smaller_formats(spec: EngineBuildSpec) -> Iterator[Fix]:
    names = list(FORMATS)
    return _format_fixes(spec, spec.quantization.format, names[names.index(spec.quantization.scheme.name) :])


def one_format(spec: EngineBuildSpec) -> Iterator[Fix]:
    """In place of auto and overrides."""
    asked = spec.quantization
    if not asked.overrides:
        yield from nearest_formats(spec)
        return
    if not asked.is_auto:
        yield setting("quantization.overrides", None)
    for fix in nearest_formats(spec.replace(quantization=asked.replace(overrides=[]))):
        patch = {"quantization": fix.patch["quantization"] | {"overrides": None}}
        yield Fix(f"{fix.text} Remove quantization.overrides.", patch)


def as_pytorch(shape: ModelShape) -> list[Fix]:
    """Only for a model that a server is known to load."""
    return [setting("output", Output.PYTORCH_CHECKPOINT.value)] if shape.family.pytorch_backend else []


def other_gpus() -> Iterator[Fix]:
    return (setting("gpu.product", product) for product in _COMMON_GPUS)


def _by_distance(name: str) -> list[str]:
    """From auto, the most precise come first."""
    names = list(FORMATS)
    start = names.index(name) if name in FORMATS else 0
    return sorted(names, key=lambda other: (other == "none", abs(names.index(other) - start)))


def _format_fixes(spec: EngineBuildSpec, old: str, names: list[str]) -> Iterator[Fix]:
    asked = spec.quantization
    overridden = [index for index, each in enumerate(asked.overrides) if each.format == old]
    fields = ["quantization.format"] * (asked.format == old) + [
        f"quantization.overrides[{at}].format" for at in overridden
    ]
    for name in names:
        loads = FORMATS[name].rank_files if spec.has_rank_files else FORMATS[name].pytorch_backend
        if name == old or not loads or (overridden and not FORMATS[name].mixable):
            continue
        patch: dict[str, object] = {"format": name} if asked.format == old else {}
        if overridden:
            patch["overrides"] = [
                each.dump() | ({"format": name} if each.format == old else {}) for each in asked.overrides
            ]
        text = f"Set {' and '.join(fields)} to {name}"
        if asked.group_size and not any(FORMATS[name].awq or (it.awq and it.name != old) for it in asked.schemes):
            text, patch = f"{text}, without groupSize", patch | {"groupSize": None}
        yield Fix(f"{text}.", {"quantization": patch})


def _layouts_of(world: int, shape: ModelShape) -> list[Layout]:
    sizes = (size for size in range(1, min(world, shape.heads) + 1) if world % size == 0 and splits_heads(shape, size))
    return [Layout(size, world // size) for size in sizes if world // size <= shape.layers]
