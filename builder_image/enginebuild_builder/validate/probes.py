"""What the weight and scale checks need to see of the source at work."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from enginebuild_api.models.families import family_of
from enginebuild_builder.modeling.layers import Layers
from enginebuild_builder.modeling.offload import (
    CacheHook,
    CacheTap,
    last_logits,
    linear_layers,
    padded,
    resident,
    watching,
)
from enginebuild_builder.validate.pairing import InputSite

# A pass sends every weight to the GPU, so there it takes as many tokens as a few gigabytes hold.
_TOKENS_IN_A_PASS = {"cpu": 2048, "cuda": 32768}
# A layer at a time, a pass holds the hidden states of all its batches, and the far larger activations of only one.
# With batches this many times smaller, it takes this many times more tokens in about the same memory.
_SMALLER, _MORE = 4, 8
# Gets the padding of the batch that runs next.
_OnBatch = Callable[[Tensor], None]


def measure_ranges(model: Any, sequences: Sequence[list[int]], device: torch.device, cache: bool) -> dict[str, Tensor]:
    """The largest magnitude in each input channel of each linear layer, and of layer N's experts as experts.N.

    With `cache`, also that in keys.N and values.N.
    """
    # Which tokens one expert is calibrated on is up to the quantizer, but together they see all.
    layers = {name: layer for name, layer in linear_layers(model).items() if ".experts." not in name}
    for name, experts in model.named_modules():
        if found := re.fullmatch(r"(.*?\.(\d+)(\..*)?)\.experts", name):
            is_called = not isinstance(experts, torch.nn.ModuleList | torch.nn.ModuleDict)
            layers[f"experts.{found[2]}"] = experts if is_called else model.get_submodule(found[1])
    ranges: dict[str, Tensor] = {}
    padding = torch.zeros(0, 0)

    def keep(name: str, amax: Tensor) -> None:
        ranges[name] = torch.maximum(ranges.get(name, amax), amax)

    def see_input(name: str, inputs: Tensor, _: object) -> None:
        rows = inputs.flatten(0, -2)
        if len(rows) == padding.numel():
            keep(name, rows.abs().masked_fill_(padding.view(-1, 1), 0).amax(0))

    def see_cache(layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        for kind, states in (("keys", keys), ("values", values)):
            keep(f"{kind}.{layer}", states.abs().masked_fill_(padding[:, None, :, None], 0).amax())
        return keys, values

    def on_batch(mask: Tensor) -> None:
        nonlocal padding
        padding = mask

    with watching(layers, see_input):
        _run(model, sequences, device, see_cache if cache else None, on_batch)
    return {name: amax.float().cpu() for name, amax in ranges.items()}


def trace_inputs(model: Any, device: torch.device) -> dict[str, InputSite]:
    """Finds which norm feeds which linear layers, in any architecture, by following two tokens."""
    layers = linear_layers(model)
    norms = {
        name: module
        for name, module in model.named_modules()
        if isinstance(weight := getattr(module, "weight", None), Tensor) and weight.dim() == 1
    }
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    reads = _Reads()

    def see_output(name: str, _: Tensor, output: Tensor) -> None:
        outputs[name], reads.counts[id(output)] = output, 0

    with watching(layers, lambda name, given, _: inputs.update({name: given})), watching(norms, see_output), reads:
        last_logits(model, [[1, 1]], [1], device)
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


def _run(
    model: Any, sequences: Sequence[list[int]], device: torch.device, on_cache: CacheHook | None, on_batch: _OnBatch
) -> None:
    tokens, longest = _TOKENS_IN_A_PASS[device.type], max(map(len, sequences), default=1)
    if not runs_by_layer(model, longest):
        for batch in _batches(sequences, tokens):
            on_batch(_padding(batch, device))
            last_logits(model, batch, [1] * len(batch), device, on_cache)
        return
    batches = [(padded(each).to(device), _padding(each, device)) for each in _batches(sequences, tokens // _SMALLER)]
    count = max(_MORE * tokens // max(tokens // _SMALLER, longest), 1)
    for start in range(0, len(batches), count):
        _run_by_layer(model, batches[start : start + count], on_cache, on_batch)


def runs_by_layer(model: Any, longest: int) -> bool:
    """Any other architecture runs whole, and so shows where calibrating it a layer at a time went wrong.

    Sequences that fill a sliding window need masks, which are too large to keep for every batch.
    """
    window = getattr(model.config, "sliding_window", None)
    built_in = type(model).__module__.startswith("transformers.models.")
    return built_in and family_of(type(model).__name__).native and not (window and longest >= window)


@torch.no_grad()
def _run_by_layer(
    model: Any, batches: Sequence[tuple[Tensor, Tensor]], on_cache: CacheHook | None, on_batch: _OnBatch
) -> None:
    """A batch is its tokens and their padding. The hidden states of all are held at once."""
    layers = Layers(model, "model.layers")
    with resident(model.get_input_embeddings()):
        # Without a mask of ones, transformers 4 makes a square one for each batch.
        entered = [(layers.enter(tokens, torch.ones_like(tokens)), padding) for tokens, padding in batches]
    with closing(layers.on(batches[0][0].device)) as placed:
        for layer in placed:
            for batch, padding in entered:
                on_batch(padding)
                layer.run(batch, on_cache and CacheTap(on_cache))


def _padding(batch: Sequence[list[int]], device: torch.device) -> Tensor:
    return (padded([[1] * len(tokens) for tokens in batch]) == 0).to(device)


def _batches(sequences: Sequence[list[int]], tokens: int) -> Iterator[list[list[int]]]:
    remaining = sorted(sequences, key=len, reverse=True)
    while remaining:
        count = max(tokens // len(remaining[0]), 1)
        yield remaining[:count]
        remaining = remaining[count:]
