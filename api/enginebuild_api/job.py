"""A request once prepare has resolved it, and what each stage hands back. Both are files in the attempt's folder."""

from typing import Literal

from pydantic import Field

from enginebuild_api.base import Record
from enginebuild_api.manifest import FileEntry
from enginebuild_api.request import BuildRequest
from enginebuild_api.results import Metrics, Resolved, ValidationResult
from enginebuild_api.shape import ModelShape
from enginebuild_api.spec import Dtype, EngineBuildSpec, Output

JOB_NAME = "job.json"


class Job(Record):
    version: Literal[1] = 1
    request: BuildRequest
    resolved: Resolved
    shape: ModelShape
    dtype: Dtype
    # The model's Hugging Face folder.
    source_dir: str
    # The files in it that the build reads.
    source_files: list[str] = Field(default_factory=list)
    # Where the artifact is while the stages write and check it.
    artifact_dir: str
    # The artifact is already stored, and only its validation is missing.
    validate_only: bool = False
    warnings: list[str] = Field(default_factory=list)
    # Prepare's own.
    metrics: Metrics = Field(default_factory=Metrics)

    @property
    def spec(self) -> EngineBuildSpec:
        return self.request.spec

    @property
    def key(self) -> str:
        assert self.resolved.key, "resolve_job sets the key"
        return self.resolved.key

    @property
    def path(self) -> str:
        return str(self.request.run_dir / JOB_NAME)

    @property
    def checkpoint_dir(self) -> str:
        """Where convert writes."""
        return f"{self.artifact_dir}.checkpoint" if self.spec.output is Output.TENSORRT_ENGINE else self.artifact_dir


class StageResult(Record):
    """One rank's result. The driver joins those of all ranks."""

    # Files that the rank wrote and hashed, relative to the stage's output. Commit hashes any others itself.
    files: list[FileEntry] = Field(default_factory=list)
    validation: ValidationResult | None = None
    warnings: list[str] = Field(default_factory=list)
