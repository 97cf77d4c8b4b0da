"""The source's tokenizer and the calibration tokens. Neither needs a GPU or the artifact."""

from functools import cached_property
from typing import Any

from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer


class SourceText:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._job)

    @cached_property
    def calibration(self) -> list[Tensor]:
        return calibration_tokens(self._job, self.tokenizer)

    def read_ahead(self) -> None:
        """For a rank that waits while the model is quantized."""
        _ = self.calibration if self._job.spec.calibrated else self.tokenizer
