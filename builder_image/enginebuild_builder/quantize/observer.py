"""Measures what reaches a layer's linear modules, experts and KV cache. Each rank runs its own share of the batches."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from enginebuild_builder.modeling.calibration_run import BATCH, CalibrationRun, magnitudes
from enginebuild_builder.modeling.copies import joined
from enginebuild_builder.modeling.experts import Routed
from enginebuild_builder.modeling.finite import not_finite
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.kv_cache import tap
from enginebuild_builder.modeling.lockstep import Position
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.linear import matrix_of
from enginebuild_builder.quantize.shared_inputs import ExpertInputs, SharedInput, shared_inputs

# AWQ tries eleven scalings of each linear module, on this many of the tokens.
AWQ_TOKENS = 8192
# The batch of two tokens that shows which modules share an input.
_PROBE = -1
# Of a sample, ranks exchange so many channels at a time. MPI counts a message's bytes in 31 bits.
_CHANNELS_SENT = 4096


class Observation(NamedTuple):
    inputs: list[SharedInput]
    experts: ExpertInputs = ExpertInputs()
    # The amax of the keys and of the values. None for a layer that caches none.
    cache: Tensor | None = None


class Sampling(NamedTuple):
    """How many tokens of each input are kept."""

    tokens: int
    seed: int
    experts: bool


class Observer:
    def __init__(
        self,
        model: StreamedModel,
        tokens: list[Tensor],
        room: int | None,
        sampling: Sampling | None,
        world: Group,
        starts: Mapping[int, Position] | None,
    ) -> None:
        """`room` is the GPU's usable memory."""
        self._model, self._world, self._mine = model, world, range(world.rank, len(tokens), world.size)
        batches = {_PROBE: torch.zeros(1, 2, dtype=torch.long)} | {number: tokens[number] for number in self._mine}
        self._run = CalibrationRun(model, batches, room, starts)
        # For each batch, the positions of its tokens in the sample.
        self._samples = []
        self._sampling, self._sizes = sampling, [batch.numel() for batch in tokens]
        if sampling:
            sizes, generator = self._sizes, torch.Generator().manual_seed(sampling.seed)
            chosen = torch.randperm(sum(sizes), generator=generator) < sampling.tokens
            self._samples = [part.nonzero()[:, 0].to(model.device) for part in chosen.split(sizes)]

    def layers(self, first: int) -> Iterator[Layer]:
        return self._run.layers(first)

    def positions(self) -> dict[int, Position | None]:
        return {number: each.position() for number, each in self._run.passes.items()}

    def observe(self, layer: Layer, linears: Collection[str], kv_cache: bool) -> Observation:
        """Takes the batches through the layer."""
        found = shared_inputs(layer.module, partial(self._probe, layer))
        inputs = [each.only(names) for each in found if (names := [n for n in each.linears if n in linears])]
        first = [next(iter(each.linears.values())) for each in inputs]
        amax = [matrix.new_zeros(matrix.shape[1]) for matrix in map(matrix_of, first)]
        sampled: list[dict[int, Tensor]] = [{} for _ in inputs]
        ranges = {name: torch.zeros((), device=self._model.device) for name in ("in", "out", "keys", "values")}

        def watch(position: int, _: nn.Module, args: tuple[Tensor, ...]) -> None:
            amax[position] = amax[position].maximum(magnitudes(args[0]))
            if self._samples:
                sampled[position][BATCH.get()] = args[0].flatten(end_dim=-2)[self._samples[BATCH.get()]]

        routed: dict[int, list[Routed]] = {}

        def watch_routing(call: Routed) -> None:
            routed.setdefault(BATCH.get(), []).append(self._sample_of(call))

        def see(name: str, values: Tensor) -> Tensor:
            ranges[name] = ranges[name].maximum(values.abs().amax())
            return values

        with ExitStack() as hooks:
            for position, linear in enumerate(first):
                hooks.enter_context(linear.register_forward_pre_hook(partial(watch, position)))
            if layer.experts:
                layer.experts.on_input = see
                if self._sampling and self._sampling.experts:
                    hooks.callback(setattr, layer.experts, "on_routed", layer.experts.on_routed)
                    layer.experts.on_routed = watch_routing
            if kv_cache and (hook := tap(self._model, layer, lambda k, v: (see("keys", k), see("values", v)))):
                hooks.enter_context(hook)
            self._run.through(layer, self._mine)
        *amax, others = self._over_ranks([*amax, torch.stack(list(ranges.values()))], layer.index)
        for each, largest, parts in zip(inputs, amax, sampled, strict=True):
            each.amax = largest
            if self._samples:
                each.sample = self._joined(parts)
        sample = None
        if layer.experts and self._sampling and self._sampling.experts:
            fields = ({number: joined(it[at] for it in calls) for number, calls in routed.items()} for at in range(3))
            sample = Routed(*map(self._joined, fields))
        experts = ExpertInputs({"in": others[0], "out": others[1]}, sample)
        return Observation(inputs, experts, others[2:] if others[2:].any() else None)

    def _sample_of(self, call: Routed) -> Routed:
        """Some models hand over each token once, and others once for each expert that it goes to."""
        positions, size, rows = self._samples[BATCH.get()], self._sizes[BATCH.get()], len(call.inputs)
        positions = positions[positions < rows] if rows < size else positions * rows // size
        return Routed(*(each[positions] for each in call))

    def _probe(self, layer: Layer) -> object:
        self._run.through(layer, [_PROBE])
        return self._run.passes[_PROBE].output

    def _over_ranks(self, amax: list[Tensor], index: int) -> list[Tensor]:
        largest = torch.stack(self._world.collect(torch.cat(amax).float().cpu())).amax(0)
        if not largest.isfinite().all():
            raise not_finite(f"calibration met infinite or undefined values in layer {index}.")
        return [part.to(each) for part, each in zip(largest.split(list(map(len, amax))), amax, strict=True)]

    def _joined(self, parts: dict[int, Tensor]) -> Tensor:
        """In the order of the batches. `parts` is emptied."""
        width = max(self._world.collect(max((part.shape[1] for part in parts.values()), default=0)))
        pieces = []
        for start in range(0, width, _CHANNELS_SENT) if self._world.size > 1 else ():
            mine = {number: part[:, start : start + _CHANNELS_SENT].cpu().clone() for number, part in parts.items()}
            found = {number: part for share in self._world.collect(mine) for number, part in share.items()}
            pieces.append(torch.cat([found[number] for number in sorted(found)]).to(self._model.device))
        whole = joined(pieces, 1) if pieces else torch.cat([parts[number] for number in sorted(parts)])
        parts.clear()
        return whole
