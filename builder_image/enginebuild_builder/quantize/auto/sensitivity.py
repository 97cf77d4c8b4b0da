"""How much each group of modules loses when it alone is quantized, as KL divergence on calibration rows.

All is in float32, since 16-bit arithmetic would itself lose more than one group does.
"""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.serialization import safe_globals

from enginebuild_api.planning.streaming import COMPARED_TOKENS, MEASURED_TOKENS
from enginebuild_api.records import Record
from enginebuild_builder.modeling.calibration_run import CalibrationRun
from enginebuild_builder.modeling.device import quick_products
from enginebuild_builder.modeling.finite import not_finite
from enginebuild_builder.modeling.lockstep import Position
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.auto.candidates import Candidate
from enginebuild_builder.quantize.linear import joined_with
from enginebuild_builder.quantize.model import Quantizer
from enginebuild_builder.quantize.selection import EXPERTS, Selection
from enginebuild_builder.quantize.shared_inputs import shared_inputs
from enginebuild_builder.system.groups import in_groups

# Each group takes this share of the calibration tokens through half the model, on average.
_SHARE, _FEWEST_TOKENS = 16, 256
_ROW_TOKENS = 128
_ROWS, _PROBE = 0, 1
# The source's modules whose quantized twins run instead, in this pass.
_SWAPPED: ContextVar[Collection[nn.Module]] = ContextVar("swapped", default=())


class Sensitivity(Record):
    """Modules that get one format, since a loader joins them or they read one input."""

    layer: int
    # By their names in the layer, as is the norm, which may hold their smoothing.
    modules: list[str]
    norm: str | None = None
    # By the name of each format that they can take, from the smallest.
    losses: dict[str, float] = Field(default_factory=dict)


def measure(quantizer: Quantizer, candidates: Sequence[Candidate]) -> list[Sensitivity]:
    """Groups are measured in the smallest format, and the ranks share them.

    For each candidate, all groups are also measured together. In its format they keep their proportions, and add up
    to that. What overridden modules and the KV cache lose is not counted.
    """
    job, world, rows = quantizer.job, quantizer.world, _rows(quantizer.tokens).to(quantizer.device)
    source, mine = quantizer.load(torch.float32), slice(world.rank, None, world.size)
    together, alone = dict[int, float](), dict[int, float]()
    with quick_products(), TemporaryDirectory(dir=quantizer.unfinished) as folder:
        starts = _Starts(Path(folder))
        groups = _survey(source, candidates[0].selections, rows, starts)
        (expected,) = source.run([partial(_predictions, source, rows)], [starts[len(source.layers) - 1]])
        losses = partial(_losses, source, starts, partial(_divergence, source, rows, expected))
        for number in range(len(candidates))[mine] if groups else ():
            (together[number],) = losses(candidates[number].model(job, quantizer.device), [groups])
            gc.collect()  # A model's modules refer to each other.
        twin = candidates[0].model(job, quantizer.device)
        for wave in in_groups(range(len(groups))[mine], lambda _: rows.numel(), MEASURED_TOKENS):
            quantizer.progress("Measuring sensitivities", wave[0], len(groups), "groups")
            alone |= zip(wave, losses(twin, [[groups[each]] for each in wave]), strict=True)
    together, alone = (
        {key: it for own in world.collect(each) for key, it in own.items()} for each in (together, alone)
    )
    if not torch.tensor([*together.values(), *alone.values()]).isfinite().all():
        raise not_finite("the model's logits on the calibration rows are infinite or undefined.")
    total = sum(alone[index] for index in sorted(alone)) or 1
    for index, group in enumerate(groups):
        for number, candidate in enumerate(candidates):
            scheme = candidate.selections[group.layer].formats[group.modules[0]]
            group.losses.setdefault(scheme.name, float(f"{alone[index] / total * together[number]:.3g}"))
        group.losses["none"] = 0.0
    return groups


@dataclass(frozen=True)
class _Starts:
    """For each layer, where a pass can start so as to skip those before. On disk, since a model has many layers."""

    folder: Path

    def __setitem__(self, layer: int, position: Position | None) -> None:
        torch.save(position, self.folder / str(layer))

    def __getitem__(self, layer: int) -> Position | None:
        with safe_globals([Position]):
            position: Position | None = torch.load(self.folder / str(layer), map_location="cpu", weights_only=True)
        return position


def _rows(batches: Sequence[Tensor]) -> Tensor:
    """The last ones, which GPTQ holds out, of those that are long enough."""
    tokens = min(max(sum(map(Tensor.numel, batches)) // _SHARE, _FEWEST_TOKENS), COMPARED_TOKENS)
    length = min(batches[len(batches) // 2].shape[1], _ROW_TOKENS)
    return torch.cat([each[:, :length] for each in batches if each.shape[1] >= length])[-(tokens // length) :]


def _survey(source: StreamedModel, selections: Sequence[Selection], rows: Tensor, starts: _Starts) -> list[Sensitivity]:
    """Finds the groups, and fills in `starts`."""
    run = CalibrationRun(source, {_ROWS: rows, _PROBE: torch.zeros(1, 2, dtype=torch.long)}, None)
    groups: list[Sensitivity] = []

    def probe(layer: Layer) -> object:
        run.through(layer, [_PROBE])
        return run.passes[_PROBE].output

    for layer in run.layers():
        starts[layer.index] = run.passes[_ROWS].position() if run.passes[_ROWS].layer == layer.index else None
        groups += _groups(layer, selections[layer.index], partial(probe, layer))
        run.through(layer, [_ROWS])
    return groups


def _groups(layer: Layer, selection: Selection, probe: Callable[[], object]) -> Iterator[Sensitivity]:
    left = [name for name in selection.free if name != EXPERTS]
    for shared in shared_inputs(layer.module, probe):
        reading = [name for name in shared.linears if name in left]
        if names := [name for name in left if any(name in joined_with(each, selection.stored) for each in reading)]:
            left = [name for name in left if name not in names]
            norm = shared.norm_name if set(shared.linears) <= set(names) else None
            yield Sensitivity(layer=layer.index, modules=names, norm=norm)
    if EXPERTS in selection.free:
        yield Sensitivity(layer=layer.index, modules=[EXPERTS])


def _losses(
    source: StreamedModel,
    starts: _Starts,
    loss: Callable[[], float],
    twin: StreamedModel,
    passes: Sequence[Sequence[Sensitivity]],
) -> list[float]:
    """Each pass goes through the source, but for its groups, which are the twin's."""

    def swapped(modules: set[nn.Module]) -> float:
        _SWAPPED.set(modules)
        return loss()

    with ExitStack() as stack:
        functions = []
        for groups in passes:
            ours, theirs = ([it for each in groups for it in _modules(model, each)] for model in (source, twin))
            for module, other in zip(ours, theirs, strict=True):
                stack.callback(setattr, module, "forward", module.forward)
                module.forward = partial(_either, module, module.forward, other)
            functions.append(partial(swapped, set(ours)))
        layers = {group.layer for groups in passes for group in groups}
        return source.run(
            functions,
            [starts[groups[0].layer] for groups in passes],
            lambda index: twin.loaded(index) if index in layers else ExitStack(),
        )


def _modules(model: StreamedModel, group: Sensitivity) -> list[nn.Module]:
    layer = model.layers[group.layer]
    if layer.experts and group.modules == [EXPERTS]:
        return layer.experts.runners()
    return [layer.module.get_submodule(name) for name in (*group.modules, group.norm) if name]


def _either(module: nn.Module, forward: Callable[..., Any], twin: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return (twin if module in _SWAPPED.get() else forward)(*args, **kwargs)


def _predictions(model: StreamedModel, rows: Tensor) -> Tensor:
    logits: Tensor = model.module(input_ids=rows, attention_mask=torch.ones_like(rows), use_cache=False).logits
    return logits.flatten(0, 1).log_softmax(-1)


def _divergence(model: StreamedModel, rows: Tensor, expected: Tensor) -> float:
    return abs(float(_predictions(model, rows).sub_(expected).mul_(expected.exp()).sum(-1).mean()))
