"""What the checks compare an artifact with."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.device import usable_memory
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.modeling.transformers_runner import TransformersRunner
from enginebuild_builder.validate.output import compact
from enginebuild_builder.validate.pairing import InputSite
from enginebuild_builder.validate.probes import measure_ranges, trace_inputs
from enginebuild_builder.validate.references import cached_result
from enginebuild_builder.validate.source_model import load_source_model


class SourceResults:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._job, self._device = job, device

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._job)

    @cached_property
    def runner(self) -> TransformersRunner:
        """With the original adapters, so that a fault in the artifact's copies shows."""
        adapters = [Path(self._job.inputs[field].folder) for field in self._job.spec.adapters()]
        return TransformersRunner(self.load(torch.float32), self._job.shape, adapters)

    def scored(self, sequences: Sequence[Sequence[int]], rows: Sequence[int]) -> tuple[list[Tensor], list[Tensor]]:
        """On the device, the compact logits of the last `rows[i]` positions of each sequence. Also any routing."""

        def compute() -> dict[str, Tensor]:
            found = self.runner.scored(sequences, rows, keep=lambda logits: compact(logits).cpu())
            routing = {f"routing.{index}": each for index, (_, each) in enumerate(found) if each is not None}
            return {str(index): logits for index, (logits, _) in enumerate(found)} | routing

        stored, places = cached_result(self._job, ["logits", sequences, rows], compute), range(len(rows))
        routing = [stored[name] for index in places if (name := f"routing.{index}") in stored]
        return [stored[str(index)].to(self._device) for index in places], routing

    def logits(self, sequences: Sequence[Sequence[int]], rows: Sequence[int]) -> list[Tensor]:
        return [each.float() for each in self.scored(sequences, rows)[0]]

    def ranges(
        self, batches: Mapping[int, Tensor], dtype: torch.dtype, cache: bool, sketched: bool
    ) -> dict[str, Tensor]:
        room = usable_memory(self._job.spec, self._device) if self._device.type == "cuda" else None
        return measure_ranges(self.load(dtype), batches, room, cache, sketched)

    def sites(self) -> dict[str, InputSite]:
        return trace_inputs(self.load(torch.float32))

    def load(self, dtype: torch.dtype) -> StreamedModel:
        job = self._job
        return load_source_model(Path(job.source_dir), job.shape, job.spec.model.trust_remote_code, self._device, dtype)
