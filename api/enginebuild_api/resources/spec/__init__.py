"""The spec of an EngineBuild. These models are the one source of the CRD and of the API reference."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from enginebuild_api.records import Input
from enginebuild_api.resources.spec.build import Build, Speculative
from enginebuild_api.resources.spec.diffusion import Diffusion
from enginebuild_api.resources.spec.hardware import Gpu, Parallelism
from enginebuild_api.resources.spec.limits import Limits
from enginebuild_api.resources.spec.lora import Adapter, Lora
from enginebuild_api.resources.spec.publish import Publish
from enginebuild_api.resources.spec.quantization import Quantization
from enginebuild_api.resources.spec.refresh import Refresh
from enginebuild_api.resources.spec.run import Run, Workspace
from enginebuild_api.resources.spec.sources import ModelSource, Source
from enginebuild_api.resources.spec.validation import Validation

Dtype = Literal["float16", "bfloat16", "float32"]

DEFAULT_GPUS_PER_NODE = 8
# The source is scored in float32, where a token takes about ten times as long as it does in calibration.
_LEAST_SCORED, _MOST_SCORED_BY_DEFAULT = 2048, 8192
# Rows are scored this far, however short the prompts that the build is for.
_LEAST_ROW_LIMIT = 128

# The fields that name sources.
MODEL = "spec.model"
CALIBRATION_DATA = "spec.quantization.calibration.dataset"
EVALUATION_DATA = "spec.validation.dataset"
QUESTIONS = "spec.validation.questions"
MERGED = "spec.lora.adapters[0]"
VAE = "spec.diffusion.vae"


class Output(StrEnum):
    TENSORRT_ENGINE = "TensorRTEngine"
    TENSORRT_CHECKPOINT = "TensorRTCheckpoint"
    PYTORCH_CHECKPOINT = "PyTorchCheckpoint"


class Preflight(Input):
    waive: list[Annotated[str, Field(max_length=63)]] = Field(
        default_factory=list, max_length=64, description="Ids of rules whose errors count as warnings."
    )


class Cache(Input):
    rebuild: str | None = Field(
        None,
        min_length=1,
        max_length=63,
        description="Any text. A new value converts and builds afresh, once, and leaves the stored artifact in place.",
    )
    full_hash: bool = Field(
        False, description="Hash the sources and stored results again, even where their sizes and times are unchanged."
    )


class EngineBuildSpec(Input):
    model: ModelSource = Field(description="The model, from exactly one source.")
    output: Output = Field(
        Output.TENSORRT_ENGINE,
        description="TensorRTEngine: engines for TensorRT-LLM 1.2.1. TensorRTCheckpoint: the rank files that "
        "trtllm-build reads. PyTorchCheckpoint: a Hugging Face checkpoint for TensorRT-LLM 1.3 and later.",
    )
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = Field(
        "auto",
        description="Type of the unquantized weights. auto keeps the model's, except that float32 becomes float16, "
        "or bfloat16 with fp8_block or a quantized source.",
    )
    quantization: Quantization = Field(default_factory=Quantization, description="Quantization.")
    parallelism: Parallelism = Field(default_factory=Parallelism, description="How the model is split over ranks.")
    gpu: Gpu = Field(default_factory=Gpu, description="The GPUs to build on.")
    limits: Limits = Field(default_factory=Limits, description="The sizes that an engine is built for.")
    build: Build = Field(default_factory=Build, description="Options of trtllm-build.")
    speculative: Speculative | None = Field(None, description="Speculative decoding.")
    lora: Lora | None = Field(None, description="LoRA adapters that come with the artifact, or one to merge.")
    diffusion: Diffusion | None = Field(
        None, description="Set when the model is a diffusion transformer (DiT). The defaults are DiT-XL/2 at 512 px."
    )
    preflight: Preflight = Field(default_factory=Preflight, description="Exceptions to the rules that refuse a build.")
    validation: Validation = Field(default_factory=Validation, description="The checks that gate Ready.")
    cache: Cache = Field(default_factory=Cache, description="How stored results are reused.")
    refresh: Refresh = Field(default_factory=Refresh, description="How changes of the sources are followed.")
    publish: Publish | None = Field(None, description="Where the artifact is copied to once it is stored.")
    workspace: Workspace = Field(default_factory=Workspace, description="Where results are stored.")
    run: Run = Field(default_factory=Run, description="How the pods run.")
    suspend: bool = Field(False, description="Stop the running attempt and start no other until this is unset.")

    @property
    def is_engine(self) -> bool:
        return self.output is Output.TENSORRT_ENGINE

    @property
    def is_text_engine(self) -> bool:
        return self.is_engine and not self.diffusion

    @property
    def has_rank_files(self) -> bool:
        """Whether convert splits the weights into a file per rank. A PyTorchCheckpoint stays whole."""
        return self.output is not Output.PYTORCH_CHECKPOINT

    @property
    def uses_gptq(self) -> bool:
        """For its four-bit weights. trtllm-build rounds those of int4_wo itself."""
        asked = self.quantization
        ours = (each for each in asked.schemes if not (each.build_time_algo and self.has_rank_files))
        return asked.algorithm != "max" and (asked.is_auto or any(each.has_gptq for each in ours))

    @property
    def calibrated(self) -> bool:
        asked = self.quantization
        return asked.is_auto or self.uses_gptq or asked.kv_cache != "none" or any(it.calibrated for it in asked.schemes)

    @property
    def scored_tokens(self) -> int:
        """Of the evaluation rows, in a build that has them."""
        calibration = self.quantization.calibration
        share = self.calibrated * calibration.samples * calibration.max_length // 8
        return self.validation.tokens or min(max(share, _LEAST_SCORED), _MOST_SCORED_BY_DEFAULT)

    def longest_scored_row(self, max_positions: int) -> int:
        return min(max(self.limits.explicit(max_positions).max_input_len, _LEAST_ROW_LIMIT), max_positions - 1)

    @property
    def ranks(self) -> int:
        """How many MPI ranks the build runs."""
        world = self.parallelism.layout.world
        return min(self.gpu.count or world, world) if self.is_engine else world

    @property
    def weightless(self) -> bool:
        """trtllm-build makes up the weights itself. Any other build from model.config has them written by prepare."""
        return self.is_engine and self.model.config is not None and not self.quantization.enabled

    @property
    def gpus(self) -> int:
        return self.ranks if self.gpu.product or self.is_engine else 0

    @property
    def ranks_per_pod(self) -> int:
        """An MPIJob's pods are all alike, so this divides `ranks`: no pod holds a GPU that has no rank."""
        return self._per_node(self.ranks)

    @property
    def gpus_per_node(self) -> int:
        """What the artifact tells its runtime. It differs from `ranks_per_pod` only with gpu.count."""
        return self._per_node(self.parallelism.layout.world)

    def _per_node(self, ranks: int) -> int:
        most = self.gpu.per_node or (DEFAULT_GPUS_PER_NODE if self.gpus else ranks)
        return max(count for count in range(1, min(most, ranks) + 1) if ranks % count == 0)

    def sources(self) -> dict[str, Source]:
        """Every input that the build reads, by the path of its field."""
        found: dict[str, Source] = {MODEL: self.model, **self.named_adapters()}
        if self.calibrated and self.quantization.calibration.dataset:
            found[CALIBRATION_DATA] = self.quantization.calibration.dataset
        if self.validation.dataset and not self.validation.skip:
            found[EVALUATION_DATA] = self.validation.dataset
        if self.validation.questions and not self.validation.skip:
            found[QUESTIONS] = self.validation.questions
        if self.diffusion:
            found[VAE] = self.diffusion.vae_source
        return found

    @property
    def merges(self) -> bool:
        """Whether the adapter at MERGED is folded into the weights."""
        return bool(self.lora and self.lora.merge)

    @property
    def served_lora(self) -> Lora | None:
        """`lora`, if requests choose among its adapters."""
        return None if self.merges else self.lora

    def adapters(self) -> dict[str, Adapter]:
        """Those that come with the artifact."""
        return {} if self.merges else self.named_adapters()

    def named_adapters(self) -> dict[str, Adapter]:
        """By the path of each one's field, in order."""
        adapters = self.lora.adapters if self.lora else []
        return {f"spec.lora.adapters[{index}]": adapter for index, adapter in enumerate(adapters)}
