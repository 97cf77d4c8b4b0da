"""The whole model in one of the formats that may be chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.emulation import emulated
from enginebuild_builder.modeling.reference.hf_experts import with_experts_apart
from enginebuild_builder.modeling.reference.hf_files import open_files, read_quantization
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.quantize.selection import Selection


@dataclass(frozen=True)
class Candidate:
    # A PyTorchCheckpoint's weights, and what describes them.
    folder: Path
    # A module that cannot take the format has the next wider one.
    selections: Sequence[Selection]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return open_files(self.folder)[1]

    def model(self, job: Job, device: torch.device) -> StreamedModel:
        """It rounds as a server would. Any code that the model needs lies with the source."""
        tensors, quantization = with_experts_apart(self.tensors), read_quantization(self.folder)
        return emulated(job.replace(artifact_dir=job.source_dir), tensors, quantization, device, torch.float32)
