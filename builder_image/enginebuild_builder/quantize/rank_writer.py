"""Writes rank files as ModelOpt's export_tensorrt_llm_checkpoint does, a layer at a time and at any layout."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from enginebuild_api.planning.quantized import rounded_at_build
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.blocks import BLOCK_BYTES
from enginebuild_builder.checkpoint.hf_config import write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.checkpoint.rank_layout import Rows, TensorPlan, plan_weights
from enginebuild_builder.checkpoint.rotary_table import RotaryPlan
from enginebuild_builder.checkpoint.shard import shard_name
from enginebuild_builder.quantize import recipes
from enginebuild_builder.quantize.recipes import QuantizedLinear
from enginebuild_builder.quantize.tensor_file import GrowingFile
from enginebuild_builder.quantize.writer import CalibratedLayer, Writer, producer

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


class RankWriter(Writer):
    def __init__(self, job: Job, device: torch.device, shards: list[int]) -> None:
        super().__init__(job, device, threads=1)
        self._layout = job.spec.parallelism.layout
        self._shards: dict[int, _Shard] = {}
        for number in shards:
            layers = self._layout.layers_of(number // self._layout.tensor, job.shape.layers)
            plans = plan_weights(job.shape, self._layout, number)
            file = GrowingFile(self.folder / shard_name(number), len(plans) * len(_NAMES))
            self._shards[number] = _Shard(layers, plans, file)
            self.later(partial(self._add_the_rest, self._shards[number]))

    def add(self, layer: CalibratedLayer) -> None:
        shards = [shard for shard in self._shards.values() if layer.index in shard.layers]
        linears = self._quantize(layer) if shards else {}
        state = layer.module.state_dict(prefix=f"{layer.path}.")
        for shard in shards:
            prefix = f"{_LAYERS}{shard.layers.index(layer.index)}."
            tensors: dict[str, Tensor] = {}
            for plan in (plan for plan in shard.plans if plan.name.startswith(prefix)):
                if plan.parts[0].source in linears:
                    tensors.update(self._quantized(plan, linears))
                else:
                    tensors[plan.name] = self._joined(plan, state)
            if layer.kv_scales is not None:
                keys, values = layer.kv_scales.split(1)
                scales = {"k": keys, "v": values, "kv": keys.maximum(values)}
                tensors |= {f"{prefix}attention.{kind}_cache_scaling_factor": each for kind, each in scales.items()}
            self.fetch(tensors, partial(self._append, shard))

    def finish(self, unquantized: list[str]) -> list[FileEntry]:
        self.conveyor.wait()
        self.wait()
        for shard in self._shards.values():
            shard.file.close()
        if 0 in self._shards:
            # Every pipeline stage numbers its layers from 0, and preflight has seen to it that they agree.
            sources = {f"{name}.weight" for name in unquantized}
            plain = [plan.name for plan in self._shards[0].plans if plan.parts[0].source in sources]
            excluded = {"lm_head", *(name.removesuffix(".weight") for name in plain)}
            if rounded_at_build(self.job.spec):
                # trtllm-build matches the list with modules when it makes layers, and with tensors when it rounds.
                excluded |= {f"{name}.weight" for name in excluded}
            settings = self.settings([*excluded])
            config = checkpoint_config(self.job.shape, self._layout, self.job.dtype, self.job.spec.gpus_per_node)
            write_json(self.folder / CONFIG_NAME, config | {"producer": producer(), "quantization": settings})
        return []

    def _append(self, shard: _Shard, tensors: Mapping[str, Tensor]) -> None:
        self.later(partial(shard.file.add, tensors))

    def _quantize(self, layer: CalibratedLayer) -> dict[str, QuantizedLinear]:
        """By the names of the source's weights."""
        if not layer.inputs or rounded_at_build(self.job.spec):
            return {}
        recipes.calibrate(layer.inputs, self.format, self.group_size)
        linears: dict[str, QuantizedLinear] = {}
        for shared in layer.inputs:
            if "self_attn.q_proj" in shared.linears or self.format in ("fp8", "nvfp4"):
                recipes.share_scales(shared)
            linears |= recipes.export(shared, self.group_size)
        return {f"{layer.path}.{name}.weight": linear for name, linear in linears.items()}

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
            if tensor.dtype == torch.uint8 and self.format != "nvfp4":
                tensor = tensor.view(torch.int8)
            yield plan.name.removesuffix("weight") + name, tensor

    def _joined(self, plan: TensorPlan, tensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([self._cut(tensors[part.source], part, plan.columns) for part in plan.parts])

    def _cut(self, tensor: Tensor, part: Rows, columns: range | None) -> Tensor:
        """The part of a tensor that goes with these rows and columns of the weight, however densely it is packed."""
        whole = self.source[part.source].shape
        for axis, span in enumerate((part.rows, columns)[: tensor.ndim]):
            assert span is not None
            packed = whole[axis] // tensor.shape[axis]
            assert span.start % packed == 0 == len(span) % packed, "preflight lets no rank split a group"
            tensor = tensor.narrow(axis, span.start // packed, len(span) // packed)
        return tensor

    def _add_the_rest(self, shard: _Shard) -> None:
        """The tensors outside the layers."""
        rotary = RotaryPlan(self.job.shape)
        shard.file.add({rotary.name: torch.from_numpy(np.concatenate([*rotary.blocks(BLOCK_BYTES)]))[None]})
        for plan in (plan for plan in shard.plans if not plan.name.startswith(_LAYERS)):
            (part,) = plan.parts
            tensor = self.cast(part.source, self.read(part.source)[part.rows.start : part.rows.stop])
            if plan.padding:
                tensor = torch.nn.functional.pad(tensor, (0, 0, 0, plan.padding))
            shard.file.add({plan.name: tensor})
