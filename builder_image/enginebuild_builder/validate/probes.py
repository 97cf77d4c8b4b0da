"""What the weight and scale checks need to see of the source at work."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from enginebuild_builder.modeling.calibration_run import BATCH, CalibrationRun, magnitudes
from enginebuild_builder.modeling.kv_cache import tap
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.validate.pairing import SKETCH, InputSite

_SKETCH_ROWS = 16


def measure_ranges(
    model: StreamedModel, batches: Mapping[int, Tensor], room: int | None, cache: bool, sketched: bool = False
) -> dict[str, Tensor]:
    """The largest magnitude in each input channel of each linear layer, by its name in the files.

    Also the largest of all in experts.N.in and experts.N.out, and with `cache` in keys.N and values.N.
    Under SKETCH and a layer's name are random sums of its inputs in batch 0, if that is `sketched`. An error in
    the weight changes the output for those few rows as it does for all the tokens.
    """
    ranges: dict[str, Tensor] = {}

    def keep(name: str, amax: Tensor) -> None:
        ranges[name] = torch.maximum(ranges.get(name, amax), amax)

    def see(name: str, values: Tensor) -> Tensor:
        keep(name, values.abs().amax())
        return values

    def see_experts(layer: int, stage: str, values: Tensor) -> Tensor:
        return see(f"experts.{layer}.{stage}", values)

    def see_cache(layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return see(f"keys.{layer}", keys), see(f"values.{layer}", values)

    @functools.cache
    def sketch_weights(tokens: int) -> Tensor:
        return torch.randn(_SKETCH_ROWS, tokens, generator=torch.Generator().manual_seed(0)).to(model.device)

    measured = WeakTensorKeyDictionary()

    def see_input(name: str, inputs: Tensor, _: Tensor) -> None:
        # Several modules read one input.
        version, amax, sketch = measured.get(inputs, (None, None, None))
        if version != inputs._version:
            amax = magnitudes(inputs)
            sketch = _sketch(inputs, sketch_weights) if sketched and BATCH.get() == 0 else None
            measured[inputs] = inputs._version, amax, sketch
        keep(name, amax)
        if sketch is not None:
            ranges[SKETCH + name] = sketch

    run = CalibrationRun(model, batches, room)
    with _watching(model.linears(), see_input):
        for layer in run.layers():
            if layer.experts:
                layer.experts.on_input = partial(see_experts, layer.index)
            with (cache and tap(model, layer, partial(see_cache, layer.index))) or ExitStack():
                run.through(layer, batches)
    if model.device.type == "cuda":
        torch.cuda.synchronize(model.device)
    return {name: amax.float().cpu() for name, amax in ranges.items()}


def _sketch(inputs: Tensor, weights_for: Callable[[int], Tensor]) -> Tensor:
    """On its way to the host, where it is whole once the device has been waited for."""
    tokens = inputs.flatten(end_dim=-2)
    return (weights_for(len(tokens)) @ tokens.float()).to("cpu", non_blocking=True)


def trace_inputs(model: StreamedModel) -> dict[str, InputSite]:
    """Finds which norm feeds which linear layers, in any architecture, by following two tokens."""
    layers = model.linears()
    norms = {
        stored: module
        for layer in model.layers
        for name, module in layer.module.named_modules()
        if (stored := model.stored_module(layer, name)) and module.get_parameter("weight").dim() == 1
    }
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    reads = _Reads()

    def see_output(name: str, _: Tensor, output: Tensor) -> None:
        outputs[name], reads.counts[id(output)] = output, 0

    run = CalibrationRun(model, {0: torch.ones(1, 2, dtype=torch.long)}, None)
    with _watching(layers, lambda name, given, _: inputs.update({name: given})), _watching(norms, see_output):
        for layer in run.layers():
            with reads:
                run.through(layer, [0])
    # A norm that a router or the residual reads too cannot have a smoothing scale folded into it.
    by_layers = Counter(map(id, inputs.values()))
    owners = {id(output): name for name, output in outputs.items() if reads.counts[id(output)] == by_layers[id(output)]}
    groups, sites = dict[int, str](), {}
    for name, given in inputs.items():
        norm = owners.get(id(given))
        offset = _offset(norms[norm], given) if norm else 0.0
        transposed = not isinstance(layers[name], torch.nn.Linear)
        sites[name] = InputSite(groups.setdefault(id(given), name), norm, offset, transposed)
    return sites


@contextmanager
def _watching(modules: Mapping[str, torch.nn.Module], see: Callable[[str, Tensor, Any], None]) -> Iterator[None]:
    """Calls `see` with each module's name, first input and output."""
    with ExitStack() as hooks:
        for name, module in modules.items():
            hook = partial(lambda name, _, args, output: see(name, args[0], output) if args else None, name)
            hooks.enter_context(module.register_forward_hook(hook))
        yield


class _Reads(TorchFunctionMode):
    """For tensors by their id, counts the calls that make other tensors of them."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(each, Tensor) for each in tree_leaves(result)):
            for read in self.counts.keys() & map(id, tree_leaves((args, kwargs))):
                self.counts[read] += read != id(result)
        return result


@torch.no_grad()
def _offset(norm: torch.nn.Module, sample: Tensor) -> float:
    """Some norms add 1 to their weight, so they pass a signal even when it is zero."""
    zeros = {name: sample.new_zeros(each.shape) for name, each in norm.named_parameters()}
    signal = torch.arange(sample.numel(), device=sample.device).view(sample.shape).to(sample.dtype)
    return float(torch.func.functional_call(norm, zeros, signal).any())
