"""How a server may split a checkpoint over its GPUs."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.formats import BY_ALGORITHM, NVFP4_BLOCK, TILE, Format
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.models.values import section
from enginebuild_api.preflight.fixes import splits_heads
from enginebuild_cli.errors import NegativeVerdictError


def block_of(scheme: Format) -> int:
    """The inputs that share a scale, where the format fixes that."""
    return {"tile": TILE, "block": NVFP4_BLOCK}.get(scheme.scaling or "", 1)


def stored_block(config: Mapping[str, Any]) -> int:
    """The same for a checkpoint, from its config.json. Of several formats, the largest counts."""
    settings = section(config, "quantization_config")
    layers, groups = (section(settings, name) for name in ("quantized_layers", "config_groups"))
    kinds = [settings, *(section(layers, name) for name in layers)]
    return max(map(_block_in, kinds + [section(section(groups, name), "weights") for name in groups]))


def _block_in(settings: Mapping[str, Any]) -> int:
    if [TILE, TILE] in (settings.get("weight_block_size"), settings.get("block_structure")):
        return TILE
    if isinstance(group := settings.get("group_size"), int) and group > 0:
        return group
    scheme = BY_ALGORITHM.get(str(settings.get("quant_algo")))
    return block_of(scheme) if scheme else 1


def served_layout(shape: ModelShape, block: int, tensor: int, pipeline: int) -> Layout:
    """Experts that cannot be cut that many ways go to the ranks whole."""
    whole = _cuts(shape.expert_size, block, tensor) and shape.experts % tensor == 0
    return Layout(tensor, pipeline, moe_expert=tensor if whole else 1)


def split_problem(shape: ModelShape, block: int, layout: Layout) -> str | None:
    tensor = layout.tensor
    if layout.pipeline > shape.layers:
        return f"its {shape.layers} layers cannot fill {layout.pipeline} stages"
    if not splits_heads(shape, tensor):
        return f"its {shape.heads} attention heads and {shape.kv_heads} KV heads cannot be split {tensor} ways"
    widths = (
        ("attention width", shape.heads * shape.head_size * (not shape.latent_kv_size), tensor),
        ("intermediate size", shape.plain_mlp_size, tensor),
        ("expert width", shape.expert_size, layout.moe_tensor),
        ("shared expert's width", shape.shared_expert_size, tensor),
    )
    for name, width, ways in widths:
        if _cuts(width, block, ways):
            return f"its {name} {width} does not divide by {ways}" + f" in blocks of {block}" * (width % ways == 0)
    return None


def chosen_layout(shape: ModelShape, block: int, ranks: int, tensor: int | None, pipeline: int | None) -> Layout:
    """What the flags leave open takes the build's `ranks`, with as much TP as the model allows."""

    def layout(ways: int, stages: int) -> Layout:
        return served_layout(shape, block, ways, stages)

    stages = pipeline or 1
    if tensor:
        candidates = [layout(tensor, stages)]
    elif pipeline:
        candidates = [layout(max(ranks // stages, 1), stages)]
    else:
        sizes = [ways for ways in range(ranks, 0, -1) if ranks % ways == 0]
        candidates = [layout(ways, min(ranks // ways, shape.layers)) for ways in sizes]
    for candidate in candidates:
        if not (problem := split_problem(shape, block, candidate)):
            return candidate
    if stages > shape.layers:
        raise NegativeVerdictError(f"--pipeline {stages}: {problem}. Use at most {shape.layers}.")
    sizes = [ways for ways in range(1, shape.heads + 1) if not split_problem(shape, block, layout(ways, 1))]
    raise NegativeVerdictError(
        f"--tensor {candidate.tensor}: the model cannot be served so, since {problem}. "
        f"Set --tensor to one of {', '.join(map(str, sizes))}, and add GPUs with --pipeline."
    )


def _cuts(width: int, block: int, ways: int) -> bool:
    """A module whose width is no multiple of the block is not quantized."""
    return bool(width % (ways * block if width % block == 0 else ways))
