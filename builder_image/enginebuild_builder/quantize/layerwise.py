"""Takes each decoder layer through the three steps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import KvCacheFormat
from enginebuild_builder.modeling.finite import require_finite
from enginebuild_builder.modeling.kv_cache import attention_of
from enginebuild_builder.modeling.lockstep import Position
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.chooser import kv_scales
from enginebuild_builder.quantize.observer import Observation, Observer
from enginebuild_builder.quantize.outputs import HuggingFaceOutput, RankOutput
from enginebuild_builder.quantize.shared_inputs import SharedInput
from enginebuild_builder.quantize.snapshots import Snapshots
from enginebuild_builder.system.progress import Reporter

Output = HuggingFaceOutput | RankOutput


def quantize_layers(
    model: StreamedModel,
    new_observer: Callable[[dict[int, Position] | None], Observer] | None,
    outputs: Sequence[Output],
    cache: KvCacheFormat,
    snapshots: Snapshots,
    progress: Reporter,
) -> None:
    """With an observer, every rank takes its batches through every layer. Without, it reads only what it writes."""
    if cache.numbers and not any(map(attention_of, model.layers)):
        message = "no layer of the model caches keys and values."
        raise BuildError(Reason.UNSUPPORTED_MODEL, "spec.quantization.kvCache", message, "Set it to none.")
    first, stored = snapshots.latest()
    written, starts = stored or ([None] * len(outputs), None)
    for output, state in zip(outputs, written, strict=True):
        output.writer.start(state)
    observer = new_observer(starts) if new_observer else None
    for layer in observer.layers(first) if observer else _held_layers(model, outputs, first):
        progress("Quantizing", layer.index, len(model.layers), "layers")
        linears = dict.fromkeys(name for output in outputs for name in output.selections[layer.index].linears)
        require_finite(dict(layer.module.named_parameters(layer.path)))
        if observer:
            seen = observer.observe(layer, linears, kv_cache=cache.numbers is not None)
        else:
            seen = Observation([SharedInput({name: layer.module.get_submodule(name)}) for name in linears])
        for output in outputs:
            if output.holds(layer):
                output.add(layer, seen, kv_scales(seen.cache, cache))
        del seen
        if layer is not model.layers[-1]:
            snapshots.offer(layer.index + 1, partial(_state, outputs, observer))
    progress("Writing the last files", len(model.layers), len(model.layers), "layers")


def _held_layers(model: StreamedModel, outputs: Sequence[Output], first: int) -> Iterator[Layer]:
    held = [layer for layer in model.layers[first:] if any(output.holds(layer) for output in outputs)]
    for layer, following in zip(held, [*held[1:], *held[-1:]], strict=True):
        with model.loaded(layer.index, following.index):
            yield layer


def _state(outputs: Sequence[Output], observer: Observer | None) -> object:
    positions = observer.positions() if observer else {}
    return None if None in positions.values() else ([output.writer.state() for output in outputs], positions)
