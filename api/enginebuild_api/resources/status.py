"""The status of an EngineBuild."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import Field

from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.records import Record, keyed_by
from enginebuild_api.resources.results import (
    Artifact,
    Diagnosis,
    Metrics,
    Perplexity,
    Progress,
    Resolved,
    ValidationResult,
)


class Condition(Record):
    type: str = Field(description="Ready, Reconciling, Stalled, Finished, Suspended or ArtifactAvailable.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition holds.")
    reason: str = Field(description="Why, in one word.")
    message: str = Field("", description="Why, for people.")
    last_transition_time: datetime = Field(description="When the status last changed.")
    observed_generation: int = Field(description="The generation that this describes.")


def ready_of(conditions: Iterable[Condition]) -> Condition | None:
    return next((condition for condition in conditions if condition.type == "Ready"), None)


class AttemptInputs(Record):
    """The spec's choices with the chart's defaults filled in, so that a change of those defaults restarts nothing."""

    spec_key: str = Field(description="Hash of the spec. An edit that changes it supersedes the attempt.")
    workspace_claim: str = Field(description="The workspace's PersistentVolumeClaim.")
    prepare_image: str = Field(description="The image of the prepare Job.")
    stage_image: str = Field(description="The image asked for the MPIJob, before it is resolved to a digest.")
    gpu_product: str | None = Field(None, description="The GPU product or profile. Absent on CPU.")
    profiled_gpu: GpuModel | None = Field(None, description="What the chart's GPU profile says that GPU is.")
    per_node: int | None = Field(None, description="The most ranks in one pod.")
    revision: str | None = Field(None, description="For a retry, the model's commit in the attempt before.")
    resolved_image: str | None = Field(None, description="For a retry, the MPIJob's image in the attempt before.")
    resolved_version: str | None = Field(None, description="For a retry, the version of TensorRT-LLM in that image.")
    image_scope: str | None = Field(
        None, description="For an image that is known only by its tag, the earlier run that this attempt resumes."
    )
    image_id: str | None = Field(None, description="For such an image, the ID that the launcher's node gave it.")


class AttemptJob(Record):
    role: str = Field(description="prepare, publish or refresh for a Job, launcher for the MPIJob.")
    name: str = Field(description="Name of the Job or MPIJob.")
    state: Literal["Held", "Requested", "Created", "Running"] = Field(
        description="The furthest that it was seen to get. Held: it waits for other builds, and does not exist yet."
    )
    requested_at: datetime = Field(description="When the attempt reached this job, or the job left its queue.")
    running_at: datetime | None = Field(None, description="When it was first seen running.")
    queue_name: str | None = Field(None, description="The Kueue LocalQueue that admits it.")
    pods_key: str | None = Field(None, description="Hash of spec.run. An edit of it replaces pods that wait.")
    publish_key: str | None = Field(None, description="For the publish Job, a hash of spec.publish.")


class Attempt(Record):
    number: int = Field(description="Counts from 1 over the resource's life.")
    run_id: str = Field(description="Its logs and full report are under runs/RUNID in the workspace.")
    started_at: datetime = Field(description="When it began.")
    finished_at: datetime | None = Field(None, description="When it ended.")
    reason: str | None = Field(
        None, description="How it ended: a reason of the Ready condition, Superseded, or Interrupted."
    )
    message: str | None = Field(None, description="How it ended, for people.")
    generation: int | None = Field(None, description="The last generation that it ran for.")
    inputs: AttemptInputs | None = Field(None, description="What the operator fixed when it began.")
    job: AttemptJob | None = Field(None, description="The job that it runs, or ended in.")
    queued_at: datetime | None = Field(None, description="Since when it has been queued, while it is.")
    queued_seconds: int | None = Field(None, description="Time that it spent in queues that it has left.")
    gpu_seconds: int | None = Field(None, description="Once ended: its GPUs, times the seconds that its MPIJob ran.")
    retry_at: datetime | None = Field(None, description="When the next attempt follows by itself, if one does.")


class Retries(Record):
    failures: int = Field(0, description="Retries after failures of the build's own.")
    interruptions: int = Field(0, description="Retries after evictions, preemptions, and lost nodes, pods or jobs.")
    spent_seconds: int = Field(0, description="What the earlier attempts used of spec.run.deadlineSeconds.")


class PastArtifact(Record):
    digest: str = Field(description="The artifact's digest, as spec.refresh.pin takes it.")
    uri: str = Field(description="Where it was stored or published.")
    path: str = Field(description="Its folder, relative to the workspace.")
    time: datetime = Field(description="When the build first had it.")
    revision: str | None = Field(None, description="The model's commit.")
    source_digest: str | None = Field(None, description="Digest of the model's files.")
    adapters_key: str | None = Field(None, description="Hash of the adapters' files.")
    origin_key: str | None = Field(None, description="Hash of where the spec said that the model is.")
    figures: dict[str, float] = Field(default_factory=dict, description="What its main checks measured, by check.")
    perplexities: list[Perplexity] = Field(default_factory=list, description="Its own perplexities.")


class RefreshStatus(Record):
    look_ups: int = Field(0, description="How many have begun over the resource's life.")
    job: AttemptJob | None = Field(None, description="The Job of the one that is running.")
    checked_at: datetime | None = Field(None, description="When the latest one ended.")
    result: Literal["Unchanged", "Settling", "Incomplete", "Changed", "Failed"] | None = Field(
        None,
        description="What it found. Settling: a change that must be seen once more. Incomplete: the same, where only "
        "some of the weight files have changed. Changed: an attempt began.",
    )
    message: str | None = Field(None, description="What it found, for people.")
    seen: str | None = Field(None, description="Hash of the changed files' sizes and versions.")
    requested: bool | None = Field(None, description="Whether it answered a request, and not the interval.")
    request: str | None = Field(None, description="The enginebuild.dev/refresh annotation when the latest one began.")
    last_handled_request: str | None = Field(None, description="The last such annotation that has been answered.")

    @property
    def owes_answer(self) -> bool:
        return self.request != self.last_handled_request


class EngineBuildStatus(Record):
    conditions: list[Condition] = Field(
        default_factory=list, description="The state of the build.", json_schema_extra=keyed_by("type")
    )
    observed_generation: int = Field(-1, description="The generation that the status describes.")
    resolved: Resolved | None = Field(None, description="The inputs of the latest attempt, frozen.")
    attempts: list[Attempt] = Field(default_factory=list, description="The latest attempts, oldest first.")
    retries: Retries | None = Field(None, description="Automatic retries since the last edit or manual retry.")
    last_handled_retry: str | None = Field(None, description="The last enginebuild.dev/retry annotation that was seen.")
    progress: Progress | None = Field(None, description="The running stage. For display only.")
    diagnosis: Diagnosis | None = Field(None, description="More about the failure of the latest attempt.")
    warnings: list[str] = Field(default_factory=list, description="What did not stop the build but deserves a look.")
    metrics: Metrics | None = Field(None, description="Times and sizes of the latest attempt.")
    validation: ValidationResult | None = Field(None, description="The checks of the latest attempt.")
    artifact: Artifact | None = Field(None, description="The last good artifact.")
    history: list[PastArtifact] | None = Field(None, description="The latest good artifacts, oldest first.")
    refresh: RefreshStatus | None = Field(None, description="The look-ups of the sources.")
