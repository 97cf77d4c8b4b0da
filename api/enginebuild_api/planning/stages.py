"""The MPI programs of a build, in order. The driver runs exactly what `enginebuild plan` shows."""

from typing import Literal

from pydantic import Field

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.trtllm_build import trtllm_build_argv
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.perplexities import baseline_of
from enginebuild_api.records import Record
from enginebuild_api.resources.spec import EngineBuildSpec, Output

# Scores the source alone, so that no GPU converts a model that could not pass.
SCREEN = "screen"
# Scores a last good artifact that has no perplexity on record. It comes before the planned stages, and a cache hit.
BASELINE = "baseline"


class Stage(Record):
    name: str
    ranks: int
    argv: list[str]
    # The folder that it adds files to.
    writes: str = Field(exclude=True)
    # Each rank leaves a StageResult, under the stage's name.
    reports: bool = Field(True, exclude=True)


def plan_stages(job: Job) -> list[Stage]:
    stages = [own_stage(SCREEN, job, writes="").replace(ranks=1)] if _is_screened(job) else []
    # Validating a stored engine reads its checkpoint, which may have been pruned.
    if not job.validate_only or has_readable_checkpoint(job.spec, job.shape):
        stages.append(own_stage("convert", job, writes=job.checkpoint_dir))
    if not job.validate_only and job.spec.is_engine:
        argv = trtllm_build_argv(job)
        stages.append(Stage(name="build", ranks=job.spec.ranks, argv=argv, writes=job.artifact_dir, reports=False))
        if job.spec.diffusion:
            stages.append(own_stage("build-vae", job, writes=job.artifact_dir))
    if not job.spec.validation.skip:
        stages.append(own_stage("validate", job, writes=job.artifact_dir))
    return stages


def needs_baseline(job: Job) -> bool:
    spec, last = job.spec, baseline_of(job)
    predicts = job.shape.task == "generate" and not spec.diffusion and spec.model.config is None
    return bool(last and not last.perplexities and predicts and not spec.validation.skip)


def _is_screened(job: Job) -> bool:
    """A copy of the weights takes no longer than that would."""
    spec, last = job.spec, baseline_of(job)
    bounded = spec.validation.max_perplexity or (last and last.perplexities and job.shape.task == "generate")
    costly = (spec.quantization.enabled or spec.is_engine) and not job.validate_only
    return bool(bounded and costly and not spec.validation.skip)


def converter_for(job: Job) -> Literal["dit", "quantize", "copy", "native", "library"]:
    if job.spec.diffusion:
        return "dit"
    if job.spec.quantization.enabled:
        return "quantize"
    if job.spec.output is Output.PYTORCH_CHECKPOINT:
        return "copy"
    family = job.shape.family
    return "native" if family.native or (job.spec.weightless and not family.library_reads_config) else "library"


def validation_starts_early(spec: EngineBuildSpec) -> bool:
    """Whether its ranks load their libraries while the model is quantized, so that the GPUs need not wait for that."""
    return spec.quantization.enabled and not (spec.is_engine or spec.diffusion or spec.validation.skip)


def own_stage(name: str, job: Job, writes: str) -> Stage:
    argv = ["python3", "-m", f"enginebuild_builder.pipeline.stages.{name.replace('-', '_')}", job.path]
    return Stage(name=name, ranks=job.spec.ranks, argv=argv, writes=writes)


def has_readable_checkpoint(spec: EngineBuildSpec, shape: ModelShape) -> bool:
    """Whether this is an engine whose checkpoint is compared with the source, and scored by the reference runtime."""
    return spec.is_text_engine and shape.family.native and not spec.weightless


def engine_gives_logits(spec: EngineBuildSpec) -> bool:
    """With pipeline stages, the C++ runner's leader waits for logits that the last stage never sends."""
    return not spec.speculative and spec.parallelism.pipeline == 1
