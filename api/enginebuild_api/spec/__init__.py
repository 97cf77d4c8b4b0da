"""The spec of an EngineBuild. These models are the one source of the CRD and of the API reference."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from enginebuild_api.base import Input
from enginebuild_api.spec.hardware import Gpu, Parallelism
from enginebuild_api.spec.limits import Limits
from enginebuild_api.spec.quantization import Quantization
from enginebuild_api.spec.run import Run, Workspace
from enginebuild_api.spec.sources import ModelSource, Source
from enginebuild_api.spec.validation import Validation

Dtype = Literal["float16", "bfloat16", "float32"]

DEFAULT_GPUS_PER_NODE = 8


class Output(StrEnum):
    TENSORRT_ENGINE = "TensorRTEngine"
    TENSORRT_CHECKPOINT = "TensorRTCheckpoint"
    PYTORCH_CHECKPOINT = "PyTorchCheckpoint"


class EngineBuildSpec(Input):
    model: ModelSource = Field(description="The model, from exactly one source.")
    output: Output = Field(
        Output.TENSORRT_ENGINE,
        description="TensorRTEngine: engines for TensorRT-LLM 1.2.1. TensorRTCheckpoint: the rank files that "
        "trtllm-build reads. PyTorchCheckpoint: a Hugging Face checkpoint for TensorRT-LLM 1.3 and later.",
    )
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = Field(
        "auto",
        description="Type of the unquantized weights. auto keeps the model's, except that float32 becomes float16.",
    )
    quantization: Quantization = Field(default_factory=Quantization, description="Quantization.")
    parallelism: Parallelism = Field(default_factory=Parallelism, description="How the model is split over ranks.")
    gpu: Gpu = Field(default_factory=Gpu, description="The GPUs to build on.")
    limits: Limits = Field(default_factory=Limits, description="The sizes that an engine is built for.")
    validation: Validation = Field(default_factory=Validation, description="The checks that gate Ready.")
    workspace: Workspace = Field(default_factory=Workspace, description="Where results are stored.")
    run: Run = Field(default_factory=Run, description="How the pods run.")
    suspend: bool = Field(False, description="Stop the running attempt and start no other until this is unset.")

    @property
    def ranks(self) -> int:
        """How many MPI ranks the build runs."""
        return self.parallelism.layout.world

    @property
    def gpus(self) -> int:
        return self.ranks if self.gpu.product or self.output is Output.TENSORRT_ENGINE else 0

    @property
    def ranks_per_pod(self) -> int:
        """An MPIJob's pods are all alike, so this divides `ranks`: no pod holds a GPU that has no rank."""
        most = self.gpu.per_node or (DEFAULT_GPUS_PER_NODE if self.gpus else self.ranks)
        return max(count for count in range(1, min(most, self.ranks) + 1) if self.ranks % count == 0)

    def sources(self) -> dict[str, Source]:
        """Every input that the build reads, by the path of its field."""
        found: dict[str, Source] = {"spec.model": self.model}
        if self.quantization.enabled and self.quantization.calibration.dataset:
            found["spec.quantization.calibration.dataset"] = self.quantization.calibration.dataset
        return found
