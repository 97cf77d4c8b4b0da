"""What the checks compare an artifact with. Only rank 0 imports this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.offload import last_logits, offloaded
from enginebuild_builder.validate.output import compact
from enginebuild_builder.validate.pairing import InputSite
from enginebuild_builder.validate.probes import measure_ranges, trace_inputs
from enginebuild_builder.validate.references import cached_result
from enginebuild_builder.validate.source_model import load_source_model


class SourceResults:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._job, self.device = job, device
        self.tokenizer = load_tokenizer(job)

    def logits(self, sequences: Sequence[Sequence[int]], rows: Sequence[int]) -> list[Tensor]:
        """Of the last `rows[i]` positions of each sequence, less each position's largest."""

        def compute() -> dict[str, Tensor]:
            logits = last_logits(self.load(), sequences, rows, self.device)
            return {str(index): compact(each) for index, each in enumerate(logits)}

        stored = cached_result(self._job, ["logits", sequences, rows], compute)
        return [stored[str(index)].float() for index in range(len(rows))]

    def ranges(self) -> dict[str, Tensor]:
        """On the calibration rows."""
        job, device = self._job, self.device
        sequences = [row for batch in calibration_tokens(job, self.tokenizer) for row in batch.tolist()]
        # Few CPUs compute quickly in float16.
        dtype = torch.float32 if (device.type, job.dtype) == ("cpu", "float16") else getattr(torch, job.dtype)
        # The reference runtime's own families always give both, so that builds of any format share the result.
        cache = job.spec.quantization.kv_cache != "none" or job.shape.family.native
        return cached_result(
            job,
            ["ranges", sequences, str(dtype), cache],
            lambda: measure_ranges(self.load(dtype), sequences, device, cache),
        )

    def sites(self) -> dict[str, InputSite]:
        return trace_inputs(self.load(), self.device)

    def load(self, dtype: torch.dtype = torch.float32) -> Any:
        model = load_source_model(Path(self._job.source_dir), self._job.spec.model.trust_remote_code)
        return offloaded(model, self.device, dtype)
