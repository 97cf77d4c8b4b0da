"""Writes a quantized Hugging Face checkpoint in ModelOpt's format. What is not quantized comes from the source."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from torch import Tensor

from enginebuild_api.planning.quantized import AWQ_FORMATS, INT4_FORMATS
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.hf_config import write_description, write_json, written_types
from enginebuild_builder.checkpoint.hf_folder import QUANT_CONFIG_NAME, weights_name
from enginebuild_builder.quantize import recipes
from enginebuild_builder.quantize.exclusions import exclusions
from enginebuild_builder.quantize.ranges import SharedInput
from enginebuild_builder.quantize.smoothing import is_joined, move_smoothing
from enginebuild_builder.quantize.tensor_file import write_tensors
from enginebuild_builder.quantize.writer import CalibratedLayer, Writer, producer

# A file is gathered in memory, and several are hashed and written at once.
FILE_BYTES = 512 << 20
SMOOTHING = "pre_quant_scale"
_THREADS = 3


class HuggingFaceWriter(Writer):
    def __init__(self, job: Job, device: torch.device, layers_path: str | None = None) -> None:
        """With `layers_path`, the tensors outside the layers are written at once."""
        super().__init__(job, device, _THREADS)
        self._dtype, self._types = getattr(torch, job.dtype), written_types(self.source, job.dtype)
        self._gathered: dict[str, Tensor] = {}
        self._parts: list[list[str]] = []
        self._written: dict[int, FileEntry] = {}
        self._bytes = self._gathered_bytes = 0
        self._plain: list[str] = []
        # The number of inputs of each.
        self._quantized: dict[str, int] = {}
        if layers_path:
            inside = tuple(f"{layers_path}.{index}." for index in range(job.shape.layers))
            self.conveyor.start(partial(self.copy, [name for name in self.source if not name.startswith(inside)]))

    def add(self, layer: CalibratedLayer) -> None:
        prefix = f"{layer.path}."
        tensors: dict[str, Tensor] = {}
        if layer.inputs:
            recipes.calibrate(layer.inputs, self.format, self.group_size)
        for shared in layer.inputs:
            # The runtime itself gives FP8 modules one scale when it joins them.
            if self.format != "fp8":
                recipes.share_scales(shared)
            norm = self.move_smoothing(shared, prefix)
            tensors |= norm or {}
            for name, linear in recipes.export(shared, self.group_size).items():
                for kind, each in vars(linear).items():
                    if each is not None and (kind != SMOOTHING or norm is None):
                        tensors[f"{prefix}{name}.{kind}"] = each.squeeze() if each.ndim == 1 else each
        if layer.kv_scales is not None:
            attention = next(name for name, each in layer.module.named_modules() if "Attention" in type(each).__name__)
            keys, values = layer.kv_scales
            tensors |= {f"{prefix}{attention}.k_proj.k_scale": keys, f"{prefix}{attention}.v_proj.v_scale": values}

        def take(fetched: dict[str, Tensor]) -> None:
            self.gather(fetched)
            self.copy(name for name in self.source if name.startswith(prefix) and name not in fetched)

        self.fetch(tensors, take)

    def move_smoothing(self, shared: SharedInput, prefix: str = "") -> dict[str, Tensor] | None:
        """The tensors of the norm that has taken it, if any has. None where the modules keep their own."""
        if self.format not in AWQ_FORMATS:
            return None
        # An adapter reads the norm's output too, and knows nothing of smoothing.
        kinds = () if self.job.spec.lora else ("weight", "bias")
        names = {kind: f"{prefix}{shared.norm_name}.{kind}" for kind in kinds}
        stored = {kind: self.unquantized(name) for kind, name in names.items() if name in self.source}
        moved = move_smoothing(shared, self.format, stored, self._dtype)
        return moved and {names[kind]: tensor for kind, tensor in moved.items()}

    def unquantized(self, name: str) -> Tensor:
        """A tensor of the source, in the type that the checkpoint gives it."""
        return self.cast(name, self.read(name)) if self._types[name] == self.job.dtype else self.read(name)

    def copy(self, names: Iterable[str]) -> None:
        for name in names:
            self.gather({name: self.unquantized(name)})

    def gather(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if name.endswith(".weight") and tensor.element_size() == 1:
                self._quantized[name.removesuffix(".weight")] = tensor.shape[-1]
            elif tensor.ndim > 1 and tensor.element_size() > 1 and "_scale" not in name.rpartition(".")[2]:
                self._plain.append(name.removesuffix(".weight"))
        self._gathered |= tensors
        self._gathered_bytes += sum(tensor.nbytes for tensor in tensors.values())
        if self._gathered_bytes >= FILE_BYTES:
            self._flush()

    def finish(self, unquantized: list[str] | None = None) -> list[FileEntry]:
        """The tensors themselves show what is unquantized, also in modules that transformers did not load."""
        self.conveyor.wait()
        if self.format in INT4_FORMATS:
            self.gather(self._neutral_smoothing())
        self._flush()
        self.wait()
        count, files = len(self._parts), []
        places: dict[str, str] = {}
        for number, names in enumerate(self._parts):
            name = weights_name(number, count)
            (self.folder / self._written[number].path).rename(self.folder / name)
            files.append(self._written[number].replace(path=name))
            places |= dict.fromkeys(names, name)
        excluded = exclusions(self._plain, self._quantized)
        settings: dict[str, Any] = {"producer": producer(), "quantization": self.settings(excluded)}
        write_json(self.folder / QUANT_CONFIG_NAME, settings)
        # Older versions of ModelOpt leave the group size out.
        groups = {"group_size": self.group_size} if self.group_size else {}
        write_description(self.job, places, self._bytes, convert_hf_quant_config_format(settings) | groups)
        return files

    def _neutral_smoothing(self) -> dict[str, Tensor]:
        """For the modules that have none, and of which the loader requires it."""
        names = set(self._gathered).union(*self._parts)
        return {
            name: torch.ones(inputs, dtype=self._dtype)
            for module, inputs in self._quantized.items()
            if (name := f"{module}.{SMOOTHING}") not in names and not is_joined(module, self._quantized)
        }

    def _flush(self) -> None:
        if self._gathered:
            self.later(partial(self._write, len(self._parts), self._gathered))
            self._parts.append(list(self._gathered))
            self._bytes += self._gathered_bytes
            self._gathered, self._gathered_bytes = {}, 0

    def _write(self, number: int, tensors: dict[str, Tensor]) -> None:
        self._written[number] = write_tensors(self.folder / f"part{number}", tensors)
