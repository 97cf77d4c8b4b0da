"""Writes rank files as ModelOpt's export_tensorrt_llm_checkpoint does, a layer at a time and at any layout."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.formats import INT4, Format
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.rank_config import rotary_table
from enginebuild_builder.checkpoint.rank_layout import Rows, TensorPlan, plan_weights, shard_name
from enginebuild_builder.checkpoint.writer import GrowingFile, from_torch
from enginebuild_builder.modeling.copies import CopyStream, on_host
from enginebuild_builder.modeling.finite import cast_finite
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.quantize.linear import QuantizedLinear
from enginebuild_builder.system.threads import Workers

_LAYERS = "transformer.layers."
# TensorRT-LLM's names for the fields of a QuantizedLinear.
_NAMES = {
    "weight": "weight",
    "weight_scale": "weights_scaling_factor",
    "weight_scale_2": "weights_scaling_factor_2",
    "input_scale": "activation_scaling_factor",
    "pre_quant_scale": "prequant_scaling_factor",
}


@dataclass(frozen=True)
class _Shard:
    layers: range
    plans: list[TensorPlan]
    file: GrowingFile


class RankWriter:
    """Other threads fetch tensors from the device and write files, while the next layers are calibrated."""

    def __init__(
        self,
        folder: Path,
        weights: Weights,
        model: ModelShape,
        layout: Layout,
        shards: Sequence[int],
        scheme: Format,
    ) -> None:
        self._folder, self._weights, self._model, self._layout = folder, weights, model, layout
        self._numbers, self._scheme = shards, scheme
        self._fetcher, self._writer = CopyStream(weights.device), Workers(backlog=2)
        self._shards: list[_Shard] = []

    def start(self, state: Any = None) -> None:
        """Goes on from an earlier `state`, if there is one."""
        layout, model = self._layout, self._model
        for number in self._numbers:
            layers, plans = layout.layers_of(number // layout.tensor, model.layers), plan_weights(model, layout, number)
            file = GrowingFile(self._folder / shard_name(number), len(plans) * len(_NAMES), state and state[number])
            self._shards.append(shard := _Shard(layers, plans, file))
            if not state:
                self._writer.submit(self._add_the_rest, shard)

    def state(self) -> object:
        self._fetcher.wait()
        self._writer.wait()
        return {number: shard.file.state() for number, shard in zip(self._numbers, self._shards, strict=True)}

    def holds(self, layer: int) -> bool:
        return any(layer in shard.layers for shard in self._shards)

    def add(self, layer: int, linears: Mapping[str, QuantizedLinear], kv_scales: Tensor | None) -> None:
        """`linears` go by the source's names."""
        for shard in (shard for shard in self._shards if layer in shard.layers):
            prefix = f"{_LAYERS}{shard.layers.index(layer)}."
            tensors: dict[str, Tensor] = {}
            for plan in (plan for plan in shard.plans if plan.name.startswith(prefix)):
                if plan.parts[0].source in linears:
                    tensors.update(self._quantized(plan, linears))
                else:
                    tensor = self._joined(plan, self._weights)
                    tensors[plan.name] = tensor.float() if plan.router else tensor
            if kv_scales is not None:
                keys, values = kv_scales.split(1)
                scales = {"k": keys, "v": values, "kv": keys.maximum(values)}
                tensors |= {f"{prefix}attention.{kind}_cache_scaling_factor": each for kind, each in scales.items()}
            self._fetcher.start(partial(self._append, shard, tensors))

    def finish(self) -> list[FileEntry]:
        """It has hashed none of its files."""
        self._fetcher.wait()
        self._writer.wait()
        for shard in self._shards:
            shard.file.close()
        return []

    def excluded(self, patterns: Sequence[str]) -> list[str]:
        """Of the first shard. Every pipeline stage numbers its layers from 0, and preflight has made them agree."""
        names = {"lm_head"}
        for plan in self._shards[0].plans:
            module = plan.parts[0].source.removesuffix(".weight")
            if plan.columns and (plan.router or not plan.name.startswith(_LAYERS) or is_excluded(module, patterns)):
                names.add(name := plan.name.removesuffix(".weight"))
                if plan.experts:
                    # TensorRT-LLM looks for the name of the layer that holds the stacks.
                    names.add(name.rpartition(".")[0])
        return sorted(names)

    def _append(self, shard: _Shard, tensors: Mapping[str, Tensor]) -> None:
        self._writer.submit(shard.file.add, from_torch(on_host(tensors)))

    def _quantized(self, plan: TensorPlan, linears: Mapping[str, QuantizedLinear]) -> Iterator[tuple[str, Tensor]]:
        assert plan.columns
        for kind, name in _NAMES.items():
            parts = {part.source: getattr(linears[part.source], kind) for part in plan.parts}
            tensor = parts[plan.parts[0].source]
            if tensor is None:
                continue
            if kind == "pre_quant_scale":
                tensor = tensor[plan.columns.start : plan.columns.stop]
            elif tensor.numel() > 1:
                tensor = self._joined(plan, parts)
            elif plan.experts and kind != "input_scale":
                # The parts of one expert share it.
                tensor = torch.stack([*parts.values()][:: len(parts) // plan.experts]).reshape(-1, 1)
            if tensor.dtype == torch.uint8 and self._scheme.weights is INT4:
                tensor = tensor.view(torch.int8)
            yield plan.name.removesuffix("weight") + name, tensor

    def _joined(self, plan: TensorPlan, tensors: Mapping[str, Tensor]) -> Tensor:
        joined = torch.cat([self._cut(tensors[part.source], part, plan.columns) for part in plan.parts])
        return joined.reshape(plan.experts, -1, *joined.shape[1:]) if plan.experts else joined

    def _cut(self, tensor: Tensor, part: Rows, columns: range | None) -> Tensor:
        """The part of a tensor that goes with these rows and columns of the weight, however densely it is packed."""
        whole = self._weights.shapes[part.source]
        for axis, span in enumerate((part.rows, columns)[: tensor.ndim]):
            assert span is not None
            packed = whole[axis] // tensor.shape[axis]
            assert span.start % packed == 0 == len(span) % packed, "preflight lets no rank split a group"
            tensor = tensor.narrow(axis, span.start // packed, len(span) // packed)
        return tensor

    def _add_the_rest(self, shard: _Shard) -> None:
        """The tensors outside the layers."""
        shard.file.add([rotary_table(self._model)])
        for plan in (plan for plan in shard.plans if not plan.name.startswith(_LAYERS)):
            (part,) = plan.parts
            rows = self._weights.view(part.source)[part.rows.start : part.rows.stop]
            tensor = cast_finite(part.source, rows, self._weights.dtype).cpu()
            if plan.padding:
                tensor = torch.nn.functional.pad(tensor, (0, 0, 0, plan.padding))
            shard.file.add(from_torch({plan.name: tensor}))
