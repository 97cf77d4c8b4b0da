"""Measures what reaches a layer's linear modules and its KV cache. Each rank runs its own share of the batches."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize.layers import Batch


@dataclass
class SharedInput:
    """One tensor inside a layer, and the linear modules that read it."""

    # By their names in the layer.
    linears: dict[str, nn.Linear] = field(default_factory=dict)
    # The norm whose output it is, if nothing else reads that.
    norm: nn.Module | None = None
    norm_name: str | None = None
    # The largest magnitude in each channel, over all tokens.
    peaks: Tensor | None = None
    # Its values for some of the tokens.
    sample: Tensor | None = None

    def only(self, names: list[str]) -> "SharedInput":
        """For when the other modules stay unquantized."""
        return self if names == list(self.linears) else SharedInput({name: self.linears[name] for name in names})


def shared_inputs(part: nn.Module, run: Callable[[], object]) -> list[SharedInput]:
    """Found by watching a layer or a model while `run` passes tokens through it, and returns what comes out."""
    # Tensors hash by identity.
    inputs: dict[Tensor, SharedInput] = {}
    outputs: dict[str, list[Tensor]] = {}
    others = _OtherReads()

    def enters(name: str, linear: nn.Linear, args: tuple[Tensor, ...]) -> None:
        inputs.setdefault(args[0], SharedInput()).linears[name] = linear
        others.expected = args[0]

    def leaves(*_: object) -> None:
        others.expected = None

    def makes(name: str, _: nn.Module, args: tuple[object, ...], kwargs: dict[str, object], output: object) -> None:
        # A gated norm has a second input.
        if isinstance(output, Tensor) and len(args) + len(kwargs) == 1:
            outputs.setdefault(name, []).append(output)
            others.unread.add(output)

    with ExitStack() as hooks, others:
        for name, module in part.named_modules():
            if isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(partial(enters, name)))
                hooks.enter_context(module.register_forward_hook(leaves))
            elif type(module).__name__.endswith("Norm") and getattr(module, "weight", None) is not None:
                hooks.enter_context(module.register_forward_hook(partial(makes, name), with_kwargs=True))
        others.see(run())
    for name, (output, *later) in outputs.items():
        if not later and output in others.unread and (shared := inputs.get(output)):
            shared.norm, shared.norm_name = part.get_submodule(name), name
    return list(inputs.values())


class _OtherReads(TorchDispatchMode):
    """Sees every operation, and so whether a router, a convolution or the residual also reads a tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.unread: set[Tensor] = set()
        # The input of the linear module that is running.
        self.expected: Tensor | None = None

    def see(self, values: object) -> None:
        self.unread -= {each for each in tree_leaves(values) if isinstance(each, Tensor) and each is not self.expected}

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        self.see((args, kwargs))
        return func(*args, **(kwargs or {}))


class Meter:
    def __init__(
        self, batches: Mapping[int, Batch], samples: Mapping[int, Tensor], world: Group, device: torch.device
    ) -> None:
        """This rank's batches by number, and the positions of the tokens to keep as a sample of each, if any."""
        self._batches, self._world, self._device = batches, world, device
        self._samples = {number: positions.to(device) for number, positions in samples.items()}

    def measure(self, layer: nn.Module, index: int, inputs: list[SharedInput], kv_cache: bool) -> Tensor:
        """Advances the batches, fills in `inputs`, and returns the largest magnitudes of a key and of a value."""
        first = [next(iter(each.linears.values())) for each in inputs]
        peaks = [linear.weight.new_zeros(linear.in_features) for linear in first]
        sampled: list[dict[int, Tensor]] = [{} for _ in inputs]
        cache = _PeakCache(self._device)

        def watch(position: int, number: int, _: nn.Module, args: tuple[Tensor, ...]) -> None:
            values = args[0].flatten(end_dim=-2)
            peaks[position] = peaks[position].maximum(_magnitudes(values))
            if self._samples:
                sampled[position][number] = values[self._samples[number]]

        for number, batch in self._batches.items():
            with ExitStack() as hooks:
                for position, linear in enumerate(first):
                    hooks.enter_context(linear.register_forward_pre_hook(partial(watch, position, number)))
                batch.advance(layer, index, self._device, cache if kv_cache else None)

        *peaks, kv_peaks = self._largest([*peaks, cache.peaks], index)
        for each, peak, parts in zip(inputs, peaks, sampled, strict=True):
            each.peaks = peak
            if self._samples:
                each.sample = self._joined(parts)
        return kv_peaks

    def _largest(self, peaks: list[Tensor], index: int) -> list[Tensor]:
        largest = torch.stack(self._world.collect(torch.cat(peaks).float().cpu())).amax(0)
        if not largest.isfinite().all():
            message = f"calibration met infinite or undefined values in layer {index}."
            remedy = "If the type is float16, set it to bfloat16. Otherwise the model's weights are damaged."
            raise BuildError(Reason.INVALID_SPEC, "spec.dtype", message, remedy)
        return [part.to(peak) for part, peak in zip(largest.split(list(map(len, peaks))), peaks, strict=True)]

    def _joined(self, parts: dict[int, Tensor]) -> Tensor:
        if self._world.size > 1:
            shares = self._world.collect({number: part.cpu() for number, part in parts.items()})
            parts = {number: part for share in shares for number, part in share.items()}
        return torch.cat([parts[number] for number in sorted(parts)]).to(self._device)


def _magnitudes(values: Tensor) -> Tensor:
    """The largest in each column. A GPU finds them in one pass, and a CPU is several times faster with two."""
    if values.is_cuda:
        largest: Tensor = torch.linalg.vector_norm(values, torch.inf, dim=0)
        return largest
    return values.amax(0).maximum(-values.amin(0))


class _PeakCache:
    """Stands where transformers' KV cache would, and so sees the keys after rope. It keeps only their range."""

    def __init__(self, device: torch.device) -> None:
        self.peaks = torch.zeros(2, device=device)

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        self.peaks = self.peaks.maximum(torch.stack([keys.abs().amax(), values.abs().amax()]))
        return keys, values
