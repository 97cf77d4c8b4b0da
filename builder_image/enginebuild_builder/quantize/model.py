"""Reads the job for the steps of quantizing."""

import shutil
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import KV_CACHE_FORMATS, Format
from enginebuild_api.planning.quantized import group_size, rounded_at_build
from enginebuild_api.planning.streaming import GPTQ_TOKENS
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.device import usable_memory
from enginebuild_builder.modeling.finite import cast_finite
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.quantize import observer
from enginebuild_builder.quantize.chooser import Chooser
from enginebuild_builder.quantize.description import choices_of, describe_hugging_face, describe_rank_files
from enginebuild_builder.quantize.four_bits import FourBits
from enginebuild_builder.quantize.gptq_chooser import GptqChooser
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.layerwise import Output, quantize_layers
from enginebuild_builder.quantize.observer import Observer, Sampling
from enginebuild_builder.quantize.outputs import HuggingFaceOutput, RankOutput, hugging_face_units
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.selection import Selection, Selector
from enginebuild_builder.quantize.snapshots import Snapshots
from enginebuild_builder.system.machine import library_version
from enginebuild_builder.system.progress import Reporter


class Quantizer:
    """Files grow in `unfinished`, which outlasts an attempt, and are then moved to the checkpoint."""

    def __init__(
        self, job: Job, source: TensorSource, unfinished: Path, world: Group, device: torch.device, progress: Reporter
    ) -> None:
        self.job, self.unfinished, self.world, self.device, self.progress = job, unfinished, world, device, progress
        self._source, self._dtype = source, getattr(torch, job.dtype)
        # Few CPUs compute quickly in 16 bits, and only plain rounding has to give the bits that ModelOpt does.
        self.model = self.load(torch.float32 if job.spec.uses_gptq and device.type == "cpu" else self._dtype)

    def quantize(self) -> StageResult:
        """To the formats that the spec names."""
        job, spec = self.job, self.job.spec
        selections = self.select([spec.quantization.scheme])
        # These stay floats in the files.
        written = [Selection({}, each.stored) for each in selections] if rounded_at_build(spec) else selections
        output = (self._rank_output if spec.has_rank_files else self.hugging_face_output)(self.unfinished, written)
        (files,) = self.write([output])
        if self.world.rank == 0:
            self.complete(self.unfinished, output)
            shutil.rmtree(self.unfinished.parent)
        choices = choices_of(job, self.model, selections) if spec.quantization.has_weights else None
        return StageResult(files=files, quantization=choices)

    def load(self, dtype: torch.dtype) -> StreamedModel:
        job, source = self.job, self._source
        outline = Pretrained(source.folder, job.shape, job.spec.model.trust_remote_code).outline(dtype)
        return StreamedModel(outline, job.shape.layers, Weights.of(source, self.device, dtype, job.dtype))

    def select(self, schemes: Sequence[Format]) -> list[Selection]:
        selector = Selector(self.job, self.model)
        selector.require_matches()
        selections = [selector.select(layer, schemes) for layer in self.model.layers]
        if self.job.spec.quantization.has_weights:
            _require_something(self.job, self.model, selections)
        return selections

    @cached_property
    def tokens(self) -> list[Tensor]:
        return calibration_tokens(self.job, load_tokenizer(self.job))

    def hugging_face_output(self, folder: Path, selections: Sequence[Selection]) -> HuggingFaceOutput:
        stack, turn = self.job.shape.family.stacked_experts, slice(self.world.rank, None, self.world.size)
        units, weights = hugging_face_units(self.model, selections, stack), self._weights
        folder.mkdir(exist_ok=True)
        writer = HuggingFaceWriter(folder, self._source, weights, self.job.dtype, units, turn)
        return HuggingFaceOutput(self.model, selections, self._chooser, writer, stack)

    def write(self, outputs: Sequence[Output]) -> list[list[FileEntry]]:
        """All in one pass over the model. Gives the files of each that this rank hashed."""
        job, world = self.job, self.world
        # Latent attention's loaders read no scale for its cache.
        cache = KV_CACHE_FORMATS["none"] if job.shape.latent_kv_size else job.spec.quantization.kv_scheme
        schemes = {scheme for output in outputs for each in output.selections for scheme in each.formats.values()}
        tokens, new_observer = [], None
        if cache.numbers or self._has_gptq(schemes) or any(each.calibrated for each in schemes):
            tokens, room = self.tokens, usable_memory(job.spec, self.device) if self.device.type == "cuda" else None
            new_observer = partial(Observer, self.model, tokens, room, self._sampling(schemes), world)
        size = sum(map(Tensor.numel, tokens)) * job.shape.hidden_size * self.model.dtype.itemsize
        # Without calibration, no rank waits for another.
        snapshots = Snapshots(self.unfinished, world.rank, world if new_observer else world.split(world.rank), size)
        quantize_layers(self.model, new_observer, outputs, cache, snapshots, self.progress)
        files = [output.writer.finish() for output in outputs]
        world.collect(None)
        snapshots.forget()
        world.collect(None)
        return files

    def complete(self, folder: Path, output: Output) -> None:
        """On one rank, once all have written: makes the checkpoint of the files in `folder`."""
        target = Path(self.job.checkpoint_dir)
        for path in folder.glob("*.safetensors"):
            path.rename(target / path.name)
        if isinstance(output, RankOutput):
            describe_rank_files(self.job, output.writer.excluded(self.job.spec.quantization.exclude_modules))
        else:
            describe_hugging_face(self.job, target, output.writer.names, output.selections)

    @cached_property
    def _weights(self) -> Weights:
        """In the build's type."""
        own = self.model.weights
        return own if own.dtype == self._dtype else Weights.of(self._source, self.device, self._dtype, self.job.dtype)

    def _rank_output(self, folder: Path, selections: Sequence[Selection]) -> RankOutput:
        job, layout = self.job, self.job.spec.parallelism.layout
        shards = layout.shards_of(self.world.rank, self.world.size)
        writer = RankWriter(folder, self._weights, job.shape, layout, shards, job.spec.quantization.scheme)
        return RankOutput(self.model, selections, self._chooser, writer)

    def _chooser(self, scheme: Format) -> Chooser:
        spec, size = self.job.spec, group_size(self.job.spec, self.job.shape, scheme)
        if not (size and self._has_gptq({scheme})):
            return Chooser(scheme, size, self._dtype, self._norm_tensor)
        ways = spec.parallelism.tensor if spec.has_rank_files else 1
        return GptqChooser(scheme, size, self._dtype, self._norm_tensor, FourBits(scheme, size, ways))

    def _has_gptq(self, schemes: set[Format]) -> bool:
        return self.job.spec.uses_gptq and any(each.has_gptq for each in schemes)

    def _sampling(self, schemes: set[Format]) -> Sampling | None:
        seed = self.job.spec.quantization.calibration.seed
        if self._has_gptq(schemes):
            return Sampling(GPTQ_TOKENS, seed, experts=True)
        return Sampling(observer.AWQ_TOKENS, seed, experts=False) if any(each.awq for each in schemes) else None

    def _norm_tensor(self, name: str) -> Tensor | None:
        job, source = self.job, self._source
        # An adapter reads the norm's output too, and knows nothing of smoothing.
        if name not in source.stored or job.spec.served_lora:
            return None
        tensor = self._weights.view(name)
        return cast_finite(name, tensor, self._dtype) if source.written_type(name, job.dtype) == job.dtype else tensor


def _require_something(job: Job, model: StreamedModel, selections: Sequence[Selection]) -> None:
    name = job.shape.architecture
    if job.shape.experts and not rounded_at_build(job.spec) and not any(layer.experts for layer in model.layers):
        message = f"the experts of {name} cannot be quantized with transformers {library_version('transformers')}."
        raise BuildError(
            Reason.UNSUPPORTED_MODEL, MODEL, message, "Use a builder image with transformers 5, or no format."
        )
    if not any(each.formats for each in selections):
        message = f"no module of {name} is left to quantize as {job.spec.quantization.format}."
        raise BuildError(Reason.INVALID_SPEC, "spec.quantization", message, "Exclude fewer modules, or use fp8.")
