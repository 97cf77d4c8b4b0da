"""Takes each decoder layer through the three steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import KvCacheFormat
from enginebuild_builder.modeling.finite import require_finite
from enginebuild_builder.modeling.kv_cache import attention_of
from enginebuild_builder.modeling.lockstep import Position
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.chooser import kv_scales
from enginebuild_builder.quantize.linear import matrix_of, plain_linear
from enginebuild_builder.quantize.observer import Observation, Observer
from enginebuild_builder.quantize.outputs import HuggingFaceOutput, RankOutput
from enginebuild_builder.quantize.selection import Selection
from enginebuild_builder.quantize.shared_inputs import SharedInput
from enginebuild_builder.quantize.snapshots import Snapshots
from enginebuild_builder.system.progress import Reporter

Output = HuggingFaceOutput | RankOutput


def quantize_layers(
    model: StreamedModel,
    selections: Sequence[Selection],
    new_observer: Callable[[dict[int, Position] | None], Observer] | None,
    output: Output,
    cache: KvCacheFormat,
    snapshots: Snapshots,
    progress: Reporter,
) -> None:
    """With an observer, every rank takes its batches through every layer. Without, it reads only what it writes."""
    if cache.numbers and not any(map(attention_of, model.layers)):
        message = "no layer of the model caches keys and values."
        raise BuildError(Reason.UNSUPPORTED_MODEL, "spec.quantization.kvCache", message, "Set it to none.")
    first, stored = snapshots.latest()
    written, starts = stored or (None, None)
    output.writer.start(written)
    observer = new_observer(starts) if new_observer else None
    for layer in observer.layers(first) if observer else _held_layers(model, output, first):
        progress("Quantizing", layer.index, len(model.layers), "layers")
        selection = selections[layer.index]
        require_finite(dict(layer.module.named_parameters(layer.path)))
        if observer:
            seen = observer.observe(layer, selection, kv_cache=cache.numbers is not None)
        else:
            seen = Observation([SharedInput({name: layer.module.get_submodule(name)}) for name in selection.linears])
        if output.holds(layer):
            inputs = [_as_stored(model, layer, selection, each) for each in seen.inputs]
            output.add(layer, selection, seen._replace(inputs=inputs), kv_scales(seen.cache, cache))
        if layer is not model.layers[-1]:
            snapshots.offer(layer.index + 1, partial(_state, output, observer))
    progress("Writing the last files", len(model.layers), len(model.layers), "layers")


def _held_layers(model: StreamedModel, output: Output, first: int) -> Iterator[Layer]:
    held = list(filter(output.holds, model.layers[first:]))
    for layer, following in zip(held, [*held[1:], *held[-1:]], strict=True):
        with model.loaded(layer.index, following.index):
            yield layer


def _as_stored(model: StreamedModel, layer: Layer, selection: Selection, shared: SharedInput) -> SharedInput:
    """Under the names that the files have."""
    linears: dict[str, torch.nn.Module] = {
        selection.linears[name]: plain_linear(matrix_of(each), getattr(each, "bias", None))
        for name, each in shared.linears.items()
    }
    return replace(shared, linears=linears, norm_name=shared.norm_name and model.stored_module(layer, shared.norm_name))


def _state(output: Output, observer: Observer | None) -> object:
    positions = observer.positions() if observer else {}
    return None if None in positions.values() else (output.writer.state(), positions)
