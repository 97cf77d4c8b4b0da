"""Measures what reaches a layer's linear modules and its KV cache. Each rank runs its own share of the batches."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.modeling.finite import not_finite
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.layers import Layer, Layers
from enginebuild_builder.quantize.shared_inputs import SharedInput

# AWQ tries eleven scalings of each linear module, on this many of the tokens.
AWQ_TOKENS = 8192
# The batches stay on the GPU between layers if they take at most this share of its memory.
_BATCHES_SHARE = 0.25


class Observer:
    def __init__(
        self,
        layers: Layers,
        tokens: list[Tensor],
        token_bytes: int,
        room: int,
        seed: int | None,
        world: Group,
        device: torch.device,
    ) -> None:
        """`room` is the GPU's usable memory. With a `seed`, a sample of each input is kept for AWQ."""
        mine = range(world.rank, len(tokens), world.size)
        fits = sum(tokens[number].numel() for number in mine) * token_bytes <= _BATCHES_SHARE * room
        self._batches = {each: layers.enter(tokens[each]).to(device if fits else torch.device("cpu")) for each in mine}
        self._world, self._device = world, device
        # For each batch, the positions of its tokens in the sample.
        self._samples = []
        if seed is not None:
            sizes = [batch.numel() for batch in tokens]
            chosen = torch.randperm(sum(sizes), generator=torch.Generator().manual_seed(seed)) < AWQ_TOKENS
            self._samples = [part.nonzero()[:, 0].to(device) for part in chosen.split(sizes)]

    def observe(self, layer: Layer, inputs: list[SharedInput], kv_cache: bool) -> Tensor:
        """Advances the batches, fills in `inputs`, and returns the amax of the keys and of the values."""
        first = [next(iter(each.linears.values())) for each in inputs]
        amax = [linear.weight.new_zeros(linear.in_features) for linear in first]
        sampled: list[dict[int, Tensor]] = [{} for _ in inputs]
        cache = _AmaxCache(self._device)

        def watch(position: int, number: int, _: nn.Module, args: tuple[Tensor, ...]) -> None:
            values = args[0].flatten(end_dim=-2)
            amax[position] = amax[position].maximum(_magnitudes(values))
            if self._samples:
                sampled[position][number] = values[self._samples[number]]

        for number, batch in self._batches.items():
            with ExitStack() as hooks:
                for position, linear in enumerate(first):
                    hooks.enter_context(linear.register_forward_pre_hook(partial(watch, position, number)))
                layer.run(batch, cache if kv_cache else None)
        *amax, kv_amax = self._over_ranks([*amax, cache.amax], layer.index)
        for each, largest, parts in zip(inputs, amax, sampled, strict=True):
            each.amax = largest
            if self._samples:
                each.sample = self._joined(parts)
        if kv_cache and not kv_amax.all():
            message = f"layer {layer.index} shows no keys or values."
            raise BuildError(Reason.UNSUPPORTED_MODEL, "spec.quantization.kvCache", message, "Set it to none.")
        return kv_amax

    def _over_ranks(self, amax: list[Tensor], index: int) -> list[Tensor]:
        largest = torch.stack(self._world.collect(torch.cat(amax).float().cpu())).amax(0)
        if not largest.isfinite().all():
            raise not_finite(f"calibration met infinite or undefined values in layer {index}.")
        return [part.to(each) for part, each in zip(largest.split(list(map(len, amax))), amax, strict=True)]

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


class _AmaxCache:
    """Stands where transformers' KV cache would, and so sees the keys after rope. It keeps only their range."""

    def __init__(self, device: torch.device) -> None:
        self.amax = torch.zeros(2, device=device)

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        self.amax = self.amax.maximum(torch.stack([keys.abs().amax(), values.abs().amax()]))
        return keys, values
