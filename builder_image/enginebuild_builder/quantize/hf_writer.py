"""Writes what ModelOpt's export_hf_checkpoint does, a layer at a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from torch import Tensor, nn

from enginebuild_api.job import Job
from enginebuild_api.manifest import FileEntry
from enginebuild_api.quantized import AWQ_FORMATS
from enginebuild_builder.convert.hugging_face import write_description, write_json
from enginebuild_builder.hf_checkpoint import LM_HEAD, QUANT_CONFIG_NAME, weights_name
from enginebuild_builder.quantize import recipes
from enginebuild_builder.quantize.tensor_file import write_tensors
from enginebuild_builder.quantize.writer import CalibratedLayer, Writer, producer

# A file is gathered in memory, and several are hashed and written at once.
FILE_BYTES = 512 << 20
_THREADS = 3


class HuggingFaceWriter(Writer):
    def __init__(self, job: Job, device: torch.device, layers_path: str) -> None:
        super().__init__(job, device, _THREADS)
        self._gathered: dict[str, Tensor] = {}
        self._parts: list[list[str]] = []
        self._written: dict[int, FileEntry] = {}
        self._bytes = 0
        self._inside = tuple(f"{layers_path}.{index}." for index in range(job.shape.layers))
        self.conveyor.start(self._add_the_rest)

    def add(self, layer: CalibratedLayer) -> None:
        plain = list(layer.module.state_dict())
        tensors: dict[str, Tensor] = {}
        if layer.inputs:
            recipes.calibrate(layer.inputs, self.format, self.group_size)
        for shared in layer.inputs:
            # The runtime itself gives FP8 modules one scale when it joins them.
            if self.format != "fp8":
                recipes.share_scales(shared)
            linears = recipes.export(shared, self.group_size)
            if self.format in AWQ_FORMATS and shared.norm:
                fold(shared.norm, next(iter(linears.values())).pre_quant_scale)
                linears = {name: replace(linear, pre_quant_scale=None) for name, linear in linears.items()}
            for name, linear in linears.items():
                found = {kind: tensor for kind, tensor in vars(linear).items() if tensor is not None}
                tensors |= {
                    f"{name}.{kind}": each.squeeze() if each.ndim == 1 else each for kind, each in found.items()
                }
        if layer.kv_scales is not None:
            attention = next(name for name, each in layer.module.named_modules() if "Attention" in type(each).__name__)
            keys, values = layer.kv_scales
            tensors |= {f"{attention}.k_proj.k_scale": keys, f"{attention}.v_proj.v_scale": values}
        state = layer.module.state_dict()
        tensors = {name: state[name] for name in plain} | tensors
        self.fetch({f"{layer.path}.{name}": tensor for name, tensor in tensors.items()}, self._gather)

    def finish(self, unquantized: list[str]) -> list[FileEntry]:
        self.conveyor.wait()
        self._flush()
        self.wait()
        count, files = len(self._parts), []
        places: dict[str, str] = {}
        for number, names in enumerate(self._parts):
            name = weights_name(number, count)
            (self.folder / self._written[number].path).rename(self.folder / name)
            files.append(self._written[number].replace(path=name))
            places |= dict.fromkeys(names, name)
        settings: dict[str, Any] = {"producer": producer(), "quantization": self.settings(unquantized)}
        write_json(self.folder / QUANT_CONFIG_NAME, settings)
        write_description(self.job, places, self._bytes, convert_hf_quant_config_format(settings))
        return files

    def _add_the_rest(self) -> None:
        """The tensors outside the layers."""
        for name in self.source:
            tied = name == LM_HEAD and self.job.shape.tied_embeddings
            if not (tied or name.startswith(self._inside) or ".rotary_emb." in name):
                self._gather({name: self.cast(name, self.read(name))})

    def _gather(self, tensors: dict[str, Tensor]) -> None:
        self._gathered |= tensors
        self._bytes += sum(tensor.nbytes for tensor in tensors.values())
        if sum(tensor.nbytes for tensor in self._gathered.values()) >= FILE_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._gathered:
            self.later(partial(self._write, len(self._parts), self._gathered))
            self._parts.append(list(self._gathered))
            self._gathered = {}

    def _write(self, number: int, tensors: dict[str, Tensor]) -> None:
        self._written[number] = write_tensors(self.folder / f"part{number}", tensors)


def fold(norm: Any, scale: Tensor | None) -> None:
    """Makes the norm multiply its output by `scale`."""
    zeros = {name: torch.zeros_like(parameter) for name, parameter in norm.named_parameters()}
    # Gemma's norms, among others, multiply by one more than their weight.
    adds_one = torch.func.functional_call(norm, zeros, torch.rand_like(norm.weight)[None]).any()
    norm.weight = nn.Parameter((norm.weight + 1) * scale - 1 if adds_one else norm.weight * scale)
    if "bias" in zeros:
        norm.bias = nn.Parameter(norm.bias * scale)
