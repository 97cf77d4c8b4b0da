"""How much each group of modules loses when it alone is quantized, as KL divergence on calibration rows.

All is in float32, since 16-bit arithmetic would itself lose more than one group does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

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
_SHARE, _FEWEST_TOKENS, _MOST_TOKENS = 16, 256, 2048
_ROW_TOKENS = 128
# Of all the groups that share a read of the weights.
_WAVE_TOKENS = 32768
_ROWS, _PROBE = 0, 1
# The source's modules whose quantized twins run instead, in this pass.
_SWAPPED: ContextVar[Sequence[nn.Module]] = ContextVar("swapped", default=())


class Sensitivity(Record):
    """Modules that get one format, since a loader joins them or they read one input."""

    layer: int
    # By their names in the layer, as is the norm, which may hold their smoothing.
    modules: list[str]
    norm: str | None = None
    # By the name of each format that they can take, from the smallest.
    losses: dict[str, float] = Field(default_factory=dict)


def measure(quantizer: Quantizer, candidates: Sequence[Candidate]) -> list[Sensitivity]:
    """Groups are measured in the smallest format, and the ranks share them. Each candidate is also measured whole.

    In any format, the groups' losses keep their proportions and add up to the whole one's.
    """
    job, world, rows = quantizer.job, quantizer.world, _rows(quantizer.tokens).to(quantizer.device)
    source = quantizer.load(torch.float32)
    with quick_products():
        groups, starts = _survey(source, candidates[0].selections, rows)
        (expected,) = source.run([partial(_predictions, source, rows)], starts[-1:])
        loss = partial(_divergence, rows=rows, expected=expected)
        wholes = {}
        for index in range(len(candidates))[world.rank :: world.size]:
            model = candidates[index].model(job, quantizer.device)
            (wholes[index],) = model.run([partial(loss, model)])
            del model
        alone = dict[int, float]()
        twin = candidates[0].model(job, quantizer.device)
        for wave in in_groups(range(len(groups))[world.rank :: world.size], lambda _: rows.numel(), _WAVE_TOKENS):
            quantizer.progress("Measuring sensitivities", wave[0], len(groups), "groups")
            alone |= zip(wave, _alone(source, twin, [groups[each] for each in wave], starts, loss), strict=True)
    wholes, alone = (
        {key: it for share in world.collect(each) for key, it in share.items()} for each in (wholes, alone)
    )
    if not torch.tensor([*wholes.values(), *alone.values()]).isfinite().all():
        raise not_finite("the model's logits on the calibration rows are infinite or undefined.")
    total = sum(alone[index] for index in sorted(alone)) or 1
    for index, group in enumerate(groups):
        # From the widest, so that a format which several candidates have gets the widest one's figure.
        losses = {"none": 0.0}
        for number, candidate in reversed(list(enumerate(candidates))):
            scheme = candidate.selections[group.layer].formats[group.modules[0]]
            losses.setdefault(scheme.name, float(f"{alone[index] / total * wholes[number]:.3g}"))
        groups[index] = group.replace(losses=dict(reversed(losses.items())))
    return groups


def _rows(batches: Sequence[Tensor]) -> Tensor:
    """The last ones, which GPTQ holds out, of those that are long enough."""
    tokens = min(max(sum(map(Tensor.numel, batches)) // _SHARE, _FEWEST_TOKENS), _MOST_TOKENS)
    length = min(batches[len(batches) // 2].shape[1], _ROW_TOKENS)
    return torch.cat([each[:, :length] for each in batches if each.shape[1] >= length])[-(tokens // length) :]


def _survey(
    source: StreamedModel, selections: Sequence[Selection], rows: Tensor
) -> tuple[list[Sensitivity], list[Position | None]]:
    """The groups, and for each layer where a pass can start so as to skip the layers before."""
    run = CalibrationRun(source, {_ROWS: rows, _PROBE: torch.zeros(1, 2, dtype=torch.long)}, None)
    groups, starts = list[Sensitivity](), list[Position | None]()

    def probe(layer: Layer) -> object:
        run.through(layer, [_PROBE])
        return run.passes[_PROBE].output

    for layer in run.layers():
        starts.append(_copy(run.passes[_ROWS].position()) if run.passes[_ROWS].layer == layer.index else None)
        groups += _groups(layer, selections[layer.index], partial(probe, layer))
        run.through(layer, [_ROWS])
    return groups, starts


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


def _alone(
    source: StreamedModel,
    twin: StreamedModel,
    groups: Sequence[Sensitivity],
    starts: Sequence[Position | None],
    loss: Callable[[StreamedModel], float],
) -> list[float]:
    """A pass for each group, through the source but for that group."""

    def swapped(modules: Sequence[nn.Module]) -> float:
        _SWAPPED.set(modules)
        return loss(source)

    with ExitStack() as stack:
        passes = []
        for group in groups:
            ours, theirs = (_modules(each.layers[group.layer], group) for each in (source, twin))
            for module, other in zip(ours, theirs, strict=True):
                stack.callback(setattr, module, "forward", module.forward)
                module.forward = partial(_either, module, module.forward, other)
            passes.append(partial(swapped, ours))
        layers = {group.layer for group in groups}
        return source.run(
            passes,
            [_copy(starts[group.layer]) for group in groups],
            lambda index: twin.loaded(index) if index in layers else ExitStack(),
        )


def _modules(layer: Layer, group: Sensitivity) -> list[nn.Module]:
    if layer.experts and group.modules == [EXPERTS]:
        return layer.experts.runners()
    return [layer.module.get_submodule(name) for name in (*group.modules, group.norm) if name]


def _either(module: nn.Module, forward: Callable[..., Any], twin: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return (twin if module in _SWAPPED.get() else forward)(*args, **kwargs)


def _copy(position: Position | None) -> Position | None:
    """On the host. A layer may change its input in place."""
    copied: Position | None = tree_map_only(Tensor, lambda each: each.to("cpu", copy=True), position)
    return copied


def _predictions(model: StreamedModel, rows: Tensor) -> Tensor:
    logits: Tensor = model.module(input_ids=rows, attention_mask=torch.ones_like(rows), use_cache=False).logits
    return logits.flatten(0, 1).log_softmax(-1)


def _divergence(model: StreamedModel, rows: Tensor, expected: Tensor) -> float:
    found = _predictions(model, rows)
    return abs(float(nn.functional.kl_div(found, expected, reduction="batchmean", log_target=True)))
