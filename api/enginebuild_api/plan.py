"""The MPI programs of a build, in order. The driver runs exactly what `enginebuild plan` shows."""

from pydantic import Field

from enginebuild_api.base import Record
from enginebuild_api.job import Job
from enginebuild_api.spec import Output
from enginebuild_api.trtllm_build import trtllm_build_argv


class Stage(Record):
    name: str
    ranks: int
    argv: list[str]
    # Each rank leaves a StageResult.
    reports: bool = Field(True, exclude=True)


def plan_stages(job: Job) -> list[Stage]:
    stages = []
    if not job.validate_only:
        stages.append(_own_stage("convert", job))
        if job.spec.output is Output.TENSORRT_ENGINE:
            stages.append(Stage(name="build", ranks=job.spec.ranks, argv=trtllm_build_argv(job), reports=False))
    if not job.spec.validation.skip:
        stages.append(_own_stage("validate", job))
    return stages


def _own_stage(name: str, job: Job) -> Stage:
    return Stage(
        name=name, ranks=job.spec.ranks, argv=["python3", "-m", f"enginebuild_builder.stages.{name}", job.path]
    )
