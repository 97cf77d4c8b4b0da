"""A request once prepare has resolved it, and what each stage hands back. Both are files in the attempt's folder."""

from typing import Literal

from pydantic import Field

from enginebuild_api.models.adapters import AdapterShape
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.keys import timing_cache_key
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.records import Record
from enginebuild_api.resources.results import Metrics, Perplexity, Resolved, ValidationResult
from enginebuild_api.resources.spec import MERGED, MODEL, Dtype, EngineBuildSpec

JOB_NAME = "job.json"


class Fetched(Record):
    """One of the build's inputs, once it is on a volume that the stages see."""

    folder: str
    # The files in it that the build reads.
    files: list[str] = Field(default_factory=list)
    digest: str = ""
    # Of those of the files that a loader reads.
    loaded_digest: str | None = None
    # For a folder that others write to: the names in it that a loader looks for, whether the build reads them or not.
    sought: list[str] | None = None


class Job(Record):
    version: Literal[1] = 1
    request: BuildRequest
    resolved: Resolved
    shape: ModelShape
    adapters: list[AdapterShape] = Field(default_factory=list)
    dtype: Dtype
    # By the path of each one's spec field. A data set is here as the rows that prepare drew from it.
    inputs: dict[str, Fetched]
    # The model's files and folders that the artifact does not get.
    left_out: list[str] = Field(default_factory=list)
    # Where the artifact is while the stages write and check it.
    artifact_dir: str
    # Set by the driver: where validation leaves new references until it has seen that the source did not change.
    new_references_dir: str | None = None
    # Set by the driver for `format: auto`: the most KL divergence that the mixture may be estimated to have.
    loss_target: float | None = None
    # CONVERTER_REVISION in the release that prepared the job and made its keys.
    converter_revision: int = 1
    # The artifact is already stored, and only its validation is missing.
    validate_only: bool = False
    # The artifact is the user's folder, so validation may not even add a file to it.
    read_only: bool = False
    warnings: list[str] = Field(default_factory=list)
    # Of the prepare stage.
    metrics: Metrics = Field(default_factory=Metrics)

    @property
    def spec(self) -> EngineBuildSpec:
        return self.request.spec

    @property
    def source_dir(self) -> str:
        """The model's Hugging Face folder."""
        return self.inputs[MODEL].folder

    @property
    def weight_inputs(self) -> list[Fetched]:
        """What the artifact's weights are made of: the model, and any adapter that is merged into it."""
        return [self.inputs[MODEL], self.inputs[MERGED]] if self.spec.merges else [self.inputs[MODEL]]

    @property
    def merged_dir(self) -> str | None:
        """The folder of the adapter that is merged into the model, if one is."""
        return self.inputs[MERGED].folder if self.spec.merges else None

    @property
    def key(self) -> str:
        assert self.resolved.key, "resolve_job sets the key"
        return self.resolved.key

    @property
    def path(self) -> str:
        return str(self.request.run_dir / JOB_NAME)

    @property
    def digests(self) -> dict[str, str]:
        return {field: fetched.digest for field, fetched in self.inputs.items()}

    @property
    def checkpoint_dir(self) -> str:
        """Where convert writes. Engines that differ only in how they are built share it."""
        return self.engine_checkpoint(self.resolved) if self.spec.is_engine else self.artifact_dir

    def engine_checkpoint(self, resolved: Resolved) -> str:
        """Of this engine, or of another in the same workspace."""
        return f"{self.request.workspace}/{workspace.CHECKPOINTS}/{resolved.checkpoint_key}/checkpoint"

    @property
    def timing_cache(self) -> str:
        """TensorRT's kernel timings for this GPU and image. The file may not exist yet."""
        return f"{self.request.workspace}/{workspace.TIMING_CACHES}/{timing_cache_key(self.resolved)}"

    @property
    def references_dir(self) -> str:
        """For the source's results, each a file named by its key."""
        return f"{self.request.workspace}/{workspace.REFERENCES}"


class StageResult(Record):
    """One rank's result. The driver joins those of all ranks."""

    # Files that the rank wrote and hashed, relative to the stage's output. The driver hashes any others.
    files: list[FileEntry] = Field(default_factory=list)
    validation: ValidationResult | None = None
    quantization: Choices | None = None
    baseline: Perplexity | None = None
    warnings: list[str] = Field(default_factory=list)
