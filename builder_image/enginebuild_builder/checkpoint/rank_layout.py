"""What each shard holds, as slices of the source's tensors. Nothing here reads a file."""

from collections.abc import Iterator
from dataclasses import dataclass

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.family import EMBEDDING, FINAL_NORM, HEAD, LAYERS
from enginebuild_api.models.shape import ModelShape


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a source tensor. A vector's rows are its elements."""

    source: str
    rows: range


@dataclass(frozen=True)
class TensorPlan:
    """A shard's tensor: its parts one below the other, cut to `columns`, then `padding` rows of zeros."""

    name: str
    parts: tuple[Rows, ...]
    # None for a vector.
    columns: range | None = None
    padding: int = 0
    # Its rows are those of this many experts, which make its first axis.
    experts: int = 0
    # It is stored in float32, with the values that the build's type gives it.
    router: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        rows = sum(len(part.rows) for part in self.parts) + self.padding
        if self.columns is None:
            return (rows,)
        return (self.experts, rows // self.experts, len(self.columns)) if self.experts else (rows, len(self.columns))


def shard_name(shard: int) -> str:
    return f"rank{shard}.safetensors"


def plan_weights(shape: ModelShape, layout: Layout, shard: int) -> list[TensorPlan]:
    """The tensors of a rank file, in the order that they are written."""
    _require_even_split(shape, layout)
    stage, position = divmod(shard, layout.tensor)
    share = _Share(position, layout.tensor)
    plans = []
    if stage == 0:
        plans.append(_vocabulary("transformer.vocab_embedding.weight", EMBEDDING, shape, share))
    for local, layer in enumerate(layout.layers_of(stage, shape.layers)):
        plans += _layer(f"transformer.layers.{local}", f"{LAYERS}.{layer}", shape, layout, position)
    if stage == layout.pipeline - 1:
        plans.append(TensorPlan("transformer.ln_f.weight", (Rows(f"{FINAL_NORM}.weight", range(shape.hidden_size)),)))
        plans.append(_vocabulary("lm_head.weight", EMBEDDING if shape.tied_embeddings else HEAD, shape, share))
    return plans


@dataclass(frozen=True)
class _Share:
    """One tensor-parallel rank's part of an axis."""

    position: int
    ranks: int

    def of(self, count: int, width: int = 1) -> range:
        """Its part of `count` items, each `width` long. With fewer items than ranks, neighbours hold the same one."""
        first = self.position * count // self.ranks
        return range(first * width, (first + max(count // self.ranks, 1)) * width)


def _layer(target: str, source: str, shape: ModelShape, layout: Layout, position: int) -> Iterator[TensorPlan]:
    # Neighbouring ranks hold different experts.
    within, across = divmod(position, layout.moe_expert)
    for module in shape.family.modules:
        share = _Share(within, layout.moe_tensor) if module.stacked else _Share(position, layout.tensor)
        experts = _Share(across, layout.moe_expert).of(shape.experts) if module.stacked else range(0)
        columns = share.of(*shape.units(module.columns)) if module.columns else None
        # A bias follows its weight's rows, so where columns are split every rank has all of it. TensorRT-LLM adds
        # that bias once, after the all-reduce.
        for kind in shape.kinds(module):
            parts = tuple(
                Rows(f"{source}.{name}.{kind}", share.of(*shape.units(axis))) for name, axis in module.sources(experts)
            )
            name, cut = f"{target}.{module.name}.{kind}", columns if kind == "weight" else None
            yield TensorPlan(name, parts, cut, experts=len(experts), router=module.router)


def _vocabulary(name: str, source: str, shape: ModelShape, share: _Share) -> TensorPlan:
    padded = share.of(shape.vocab_size + -shape.vocab_size % share.ranks)
    rows = range(shape.vocab_size)[padded.start : padded.stop]
    return TensorPlan(
        name, (Rows(f"{source}.weight", rows),), range(shape.hidden_size), padding=len(padded) - len(rows)
    )


def _require_even_split(shape: ModelShape, layout: Layout) -> None:
    """Preflight refuses these with advice. Here they would silently drop weights."""
    fewer, more = sorted((shape.kv_heads, layout.tensor))
    width, ways = (shape.expert_size, layout.moe_tensor) if shape.experts else (shape.intermediate_size, layout.tensor)
    if shape.experts and (shape.experts % layout.moe_expert or layout.tensor % layout.moe_expert):
        message = f"{layout.moe_expert} groups cannot share {shape.experts} experts and {layout.tensor} ranks evenly."
        raise BuildError(Reason.INVALID_SPEC, "spec.parallelism.moeExpert", message, "Choose a common divisor.")
    if shape.heads % layout.tensor or width % ways or more % fewer:
        raise BuildError(
            Reason.INVALID_SPEC,
            "spec.parallelism.tensor",
            f"{layout.tensor} ranks cannot share {shape.heads} heads, {shape.kv_heads} KV heads and an intermediate "
            f"size of {width} evenly.",
            "Choose a common divisor.",
        )
    if layout.pipeline > shape.layers:
        message = f"use at most {shape.layers}, one per layer."
        raise BuildError(Reason.INVALID_SPEC, "spec.parallelism.pipeline", message)
