"""Chooses and writes an observed layer, for each kind of checkpoint."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from enginebuild_api.formats import Format
from enginebuild_builder.modeling.kv_cache import attention_of
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.chooser import Chooser, Linears
from enginebuild_builder.quantize.hf_tensors import cache_scales, named, stacked
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.linear import matrix_of, plain_linear
from enginebuild_builder.quantize.observer import Observation
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.selection import Selection
from enginebuild_builder.quantize.shared_inputs import SharedInput

# A layer's unit of all but its experts. Each group of those goes by the number of its first.
DENSE = -1


def hugging_face_units(model: StreamedModel, selections: Sequence[Selection], stack: bool) -> dict[Hashable, list[str]]:
    return {
        (layer.index, unit): names
        for layer, selection in zip(model.layers, selections, strict=True)
        for unit, names in layer_units(model, layer, selection, stack).items()
    }


def layer_units(model: StreamedModel, layer: Layer, selection: Selection, stack: bool) -> dict[int, list[str]]:
    units = {DENSE: [name for each in layer.conversions for name in each.sources]}
    if layer.experts and selection.experts:
        for group in _groups(layer, stack):
            names = [name for expert in group for name in layer.experts.stored.names(expert)]
            stacks = {model.weights.places[name].stack: None for name in names if name in model.weights.places}
            units[group[0]] = list(stacks) if stack and stacks else names
    return units


@dataclass(frozen=True)
class HuggingFaceOutput:
    model: StreamedModel
    selections: Sequence[Selection]
    chooser: Callable[[Format], Chooser]
    writer: HuggingFaceWriter
    stack: bool

    def holds(self, layer: Layer) -> bool:
        parts = [DENSE, *(group[0] for group in _groups(layer, self.stack))]
        return any(self.writer.holds((layer.index, part)) for part in parts)

    def add(self, layer: Layer, seen: Observation, kv_scales: Tensor | None) -> None:
        selection = self.selections[layer.index]
        if self.writer.holds((layer.index, DENSE)):
            tensors: dict[str, Tensor] = {}
            for scheme, inputs in _by_format(self.model, layer, selection, seen):
                linears, norms = self.chooser(scheme).for_hugging_face(inputs)
                tensors |= norms | named(linears)
            if kv_scales is not None:
                tensors |= cache_scales(self._stored_attention(layer), kv_scales)
            self.writer.add((layer.index, DENSE), tensors)
        if not (layer.experts and selection.experts):
            return
        groups = [group for group in _groups(layer, self.stack) if self.writer.holds((layer.index, group[0]))]
        numbers = [expert for group in groups for expert in group]
        chosen = self.chooser(selection.experts).for_experts(layer.experts, numbers, seen.experts, self.stack)
        for group in groups:
            tensors = stacked(layer.experts.stored, chosen) if self.stack else named(next(chosen))
            self.writer.add((layer.index, group[0]), tensors)

    def _stored_attention(self, layer: Layer) -> str:
        inside = f"{attention_of(layer)}."
        name = min((name for name in layer.linears() if name.startswith(inside)), key=lambda name: name.count("."))
        return (self.model.stored_module(layer, name) or f"{layer.path}.{name}").rsplit(
            ".", name[len(inside) :].count(".") + 1
        )[0]


@dataclass(frozen=True)
class RankOutput:
    model: StreamedModel
    selections: Sequence[Selection]
    chooser: Callable[[Format], Chooser]
    writer: RankWriter

    def holds(self, layer: Layer) -> bool:
        return self.writer.holds(layer.index)

    def add(self, layer: Layer, seen: Observation, kv_scales: Tensor | None) -> None:
        selection, linears = self.selections[layer.index], Linears()
        for scheme, inputs in _by_format(self.model, layer, selection, seen):
            linears |= self.chooser(scheme).for_rank_files(inputs)
        if layer.experts and selection.experts:
            chooser, numbers = self.chooser(selection.experts), range(layer.experts.number)
            for group in chooser.for_experts(layer.experts, numbers, seen.experts):
                linears |= group
        self.writer.add(layer.index, {f"{name}.weight": each for name, each in linears.items()}, kv_scales)


def _by_format(
    model: StreamedModel, layer: Layer, selection: Selection, seen: Observation
) -> Iterator[tuple[Format, list[SharedInput]]]:
    """Under the names that the files have."""
    for scheme in dict.fromkeys(selection.formats[name] for name in selection.linears):
        inputs = []
        for whole in seen.inputs:
            if names := [name for name in whole.linears if selection.formats.get(name) == scheme]:
                shared = whole.only(names)
                linears: dict[str, nn.Module] = {
                    selection.stored[name]: plain_linear(matrix_of(each), getattr(each, "bias", None))
                    for name, each in shared.linears.items()
                }
                # Auto may give the free ones another format, which would not go with this one's smoothing.
                is_one = len({name in selection.free for name in names}) == 1
                norm_name = model.stored_module(layer, shared.norm_name) if shared.norm_name and is_one else None
                inputs.append(replace(shared, linears=linears, norm_name=norm_name))
        yield scheme, inputs


def _groups(layer: Layer, stack: bool) -> list[list[int]]:
    if not layer.experts:
        return []
    return [list(range(layer.experts.number))] if stack else layer.experts.groups(range(layer.experts.number))
