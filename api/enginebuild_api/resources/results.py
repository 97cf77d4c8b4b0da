"""What a build finds out. Reports carry these from the pods, and the status and the manifest hold them."""

from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from enginebuild_api.records import Record
from enginebuild_api.resources.spec import Dtype, Output
from enginebuild_api.resources.spec.limits import ExplicitLimits


class MemoryEstimate(Record):
    weights_bytes: int = Field(description="The largest rank's weights, after quantization.")
    kv_cache_bytes: int | None = Field(None, description="A rank's KV cache for a full batch at the engine's limits.")
    scratch_bytes: int | None = Field(None, description="A rank's activations in the engine's largest step.")
    gpu_bytes: int | None = Field(None, description="The peak on one GPU.")
    host_bytes: int = Field(description="The peak of host memory in one pod, which the MPIJob's pods request.")
    shared_memory_bytes: int = Field(description="The part of that in /dev/shm.")
    disk_bytes: int = Field(description="Downloads, checkpoint and engines in the workspace.")


class Resolved(Record):
    """The operator fills `model` to `gpu_product` when an attempt starts, and prepare the rest."""

    model: str | None = Field(None, description="The model's source, for display.")
    ranks: int | None = Field(None, description="MPI ranks.")
    gpus: int | None = Field(None, description="GPUs that the MPIJob requests.")
    gpu_product: str | None = Field(None, description="The GPU that is asked for.")
    revision: str | None = Field(None, description="The commit that the revision named.")
    source_digest: str | None = Field(None, description="Digest of the model's files.")
    adapters_key: str | None = Field(None, description="Hash of the adapters' files.")
    architecture: str | None = Field(None, description="The architecture in the model's config.json.")
    dtype: Dtype | None = Field(None, description="Type of the unquantized weights.")
    auto_formats: list[str] | None = Field(None, description="The formats that auto chooses among, beside none.")
    limits: ExplicitLimits | None = Field(None, description="The limits passed to trtllm-build.")
    image: str | None = Field(None, description="The MPIJob's image, by digest where a registry gave one.")
    image_scope: str | None = Field(
        None, description="Set when the image is known only by its tag: the run whose results alone may be reused."
    )
    tensorrt_llm_version: str | None = Field(None, description="The version of TensorRT-LLM in that image.")
    modelopt_version: str | None = Field(None, description="The version of ModelOpt that quantizes, where known.")
    estimates: MemoryEstimate | None = Field(None, description="What the build is expected to need.")
    checkpoint_key: str | None = Field(None, description="Hash of all that determines the converted weights.")
    key: str | None = Field(None, description="Hash of all that determines the artifact's files.")


class Progress(Record):
    stage: str = Field(description="The running stage.")
    message: str = Field("", description="What it is doing.")
    done: int | None = Field(None, description="Units finished.")
    total: int | None = Field(None, description="Units in all.")
    unit: str | None = Field(None, description="What is counted, such as bytes.")


class Metrics(Record):
    stage_seconds: dict[str, float] = Field(default_factory=dict, description="Wall time of each stage that ran.")
    downloaded_bytes: int | None = Field(None, description="Bytes that prepare downloaded.")

    def merged(self, later: "Metrics") -> "Metrics":
        stage_seconds = self.stage_seconds | later.stage_seconds
        return Metrics.model_validate(self.dump() | later.dump() | {"stageSeconds": stage_seconds})


class Diagnosis(Record):
    stage: str | None = Field(None, description="The stage that failed.")
    rank: int | None = Field(None, description="The MPI rank that failed first.")
    field: str | None = Field(None, description="The field of the spec that is at fault, where one is.")
    retryable: bool = Field(False, description="Whether the same spec may pass on another try.")
    evidence: str | None = Field(None, description="The log line that shows the cause.")
    remedy: str | None = Field(None, description="What to do.")


class Check(Record):
    name: str = Field(description="Name of the check.")
    result: Literal["Passed", "Failed", "NotRun"] = Field(description="Its verdict.")
    value: float | None = Field(None, description="The measured figure. Absent when it is not finite.")
    standard_error: float | None = Field(
        None, description="Of a figure that is a mean over rows or questions. The verdict is on the figure itself."
    )
    threshold: float | None = Field(None, description="The bound that the figure must meet.")
    message: str | None = Field(None, description="What was seen, or why the check did not run.")


class Perplexity(Record):
    text: Literal["general", "evaluation"] = Field(description="The built-in general text, or the evaluation rows.")
    key: str = Field(description="Hash of that text.")
    value: float | None = Field(None, description="The perplexity. Absent when it is not finite.")
    tokens_per_character: float | None = Field(None, description="For a comparison across tokenizers.")
    with_adapters: list[float] | None = Field(None, description="The source's, with each adapter in turn.")


class LayerError(Record):
    layer: int
    # The worst relative error of a weight in the layer against the source's. None when it is not finite.
    error: float | None = None
    tensor: str | None = None


class Sample(Record):
    prompt: str
    output: str


class FlippedAnswer(Record):
    # lost: only the source's answer is right. gained: only the artifact's.
    change: Literal["lost", "gained"]
    # The question's file and row.
    where: str
    question: str
    expected: str
    # None where the model's output was not usable.
    source: str | None = None
    artifact: str | None = None


class Accuracy(Record):
    """On the questions of one check."""

    check: str
    questions: int
    source_accuracy: float
    artifact_accuracy: float
    lost: int
    gained: int
    # The first few of each kind.
    flipped: list[FlippedAnswer] = Field(default_factory=list)


class ValidationDetails(Record):
    """For `enginebuild report`. Too large for a status, so only the manifest and the full report hold it."""

    layers: list[LayerError] = Field(default_factory=list)
    samples: list[Sample] = Field(default_factory=list)
    accuracy: list[Accuracy] = Field(default_factory=list)


class ValidationResult(Record):
    result: Literal["Passed", "Failed", "Skipped"] = Field(
        description="Skipped means that the artifact is unvalidated."
    )
    runtime: Literal["tensorrt-llm", "reference"] | None = Field(None, description="What ran the artifact.")
    checks: list[Check] = Field(default_factory=list, description="Each check and its figure.")
    perplexities: list[Perplexity] | None = Field(None, description="What a refreshed model is compared with.")
    details: SkipJsonSchema[ValidationDetails | None] = None


class EngineLimits(Record):
    max_batch_size: int = Field(description="Requests in one batch.")
    max_prompt_len: int = Field(description="Tokens in a prompt, without chunked context.")
    max_chunked_prompt_len: int | None = Field(
        None, description="Tokens in a prompt, with chunked context. Absent where the engine cannot use that."
    )
    max_seq_len: int = Field(description="Tokens in a prompt and its output.")
    max_num_tokens: int = Field(description="Tokens in one step, over the whole batch.")
    max_beam_width: int = Field(description="Beams per request.")
    max_draft_len: int | None = Field(None, description="Draft tokens in a step of speculative decoding.")
    max_lora_rank: int | None = Field(None, description="The largest rank of an adapter.")


class Artifact(Record):
    uri: str = Field(description="pvc://CLAIM/PATH on a cluster, file://PATH from `enginebuild run`.")
    image: str | None = Field(None, description="REPOSITORY@DIGEST, where it was published as a mountable image.")
    path: str = Field(description="The folder, relative to the workspace.")
    digest: str = Field(description="Digest over the names and contents of its files.")
    output: Output = Field(description="The kind of artifact.")
    limits: EngineLimits | None = Field(None, description="What an engine really takes, read from its config.json.")
    size_bytes: int = Field(description="Size of its files.")
    bits_per_weight: float | None = Field(
        None, description="Of a quantized build: the mean over its decoder layers' matrices, with their scales."
    )
    validated: bool = Field(description="Whether its output was checked.")
