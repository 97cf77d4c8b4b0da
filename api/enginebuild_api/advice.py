"""What each failure reason means, what to do about it, and whether the same spec may pass on another try."""

from typing import NamedTuple

from enginebuild_api.errors import Reason


class Advice(NamedTuple):
    meaning: str
    remedy: str
    # A single failure may know better: an unreachable Hub is SourceNotFound, and retryable.
    retryable: bool = False


ADVICE = {
    Reason.INVALID_SPEC: Advice(
        "The settings cannot work together or on this model's shapes",
        "Run `enginebuild check` on the manifest, and change the field that it names.",
    ),
    Reason.UNSUPPORTED_MODEL: Advice(
        "The model's architecture or form is not supported",
        "Do as the message says, or choose a supported model. `enginebuild check` names any output that takes it.",
    ),
    Reason.UNSUPPORTED_GPU: Advice(
        "The GPU does not support this format or feature",
        "Choose a newer spec.gpu.product, or a spec.quantization.format and spec.dtype that this GPU has.",
    ),
    Reason.GPU_MISMATCH: Advice(
        "The GPU is not the one asked for or built for",
        "Set spec.gpu.product to the GPU that will serve the engine, and check the nodes' labels and drivers.",
    ),
    Reason.VERSION_MISMATCH: Advice(
        "A library is missing, or its version is not the one asked for or built for",
        "Set spec.run.image to an image that has the libraries named, in the versions that you serve with.",
    ),
    Reason.SOURCE_ACCESS_DENIED: Advice(
        "Access to a model, adapter or data set was refused",
        "Give the source valid credentials, such as huggingFace.tokenSecretRef, and accept a gated model's terms.",
    ),
    Reason.SOURCE_NOT_FOUND: Advice(
        "A model, adapter or data set cannot be found",
        "Check the source's name, revision and path. A private repository also needs a token.",
    ),
    Reason.SOURCE_CORRUPT: Advice(
        "A model, adapter or data set cannot be read",
        "Correct the file or row that the message names. If it was damaged in transfer, copy or download it again.",
    ),
    Reason.GPU_OUT_OF_MEMORY: Advice(
        "GPU memory ran out, or certainly would",
        "Lower spec.limits, raise spec.parallelism.tensor, quantize further, or choose a GPU with more memory.",
    ),
    Reason.HOST_OUT_OF_MEMORY: Advice(
        "Host memory ran out, or certainly would",
        "Raise spec.run.resources.limits.memory, or put fewer ranks in a pod with spec.gpu.perNode.",
    ),
    Reason.STORAGE_FULL: Advice(
        "Disk space ran out, or certainly would",
        "Enlarge the volume of spec.workspace, or delete artifacts that are no longer needed.",
    ),
    Reason.SHARED_MEMORY_TOO_SMALL: Advice(
        "Shared memory ran out, or certainly would",
        "Raise spec.run.sharedMemory, and the memory limit that it counts against. With Docker, pass --shm-size.",
    ),
    Reason.COMMUNICATION_FAILED: Advice(
        "Ranks or GPUs cannot reach each other",
        "Retry. If it recurs, check DNS, NetworkPolicies and the GPUs' interconnect, with NCCL_DEBUG=INFO.",
        retryable=True,
    ),
    Reason.WORLD_SIZE_MISMATCH: Advice(
        "The number of ranks is not the artifact's",
        "Start tensor x pipeline x context ranks, or build again with the spec.parallelism that you run.",
    ),
    Reason.ADAPTER_MISMATCH: Advice(
        "An adapter does not fit the model or the engine",
        "Check that the adapter is for this model, and that spec.lora lists it and allows its rank and modules.",
    ),
    Reason.LIMIT_EXCEEDED: Advice(
        "A request, tensor or input is beyond a limit",
        "Stay within the limit that the message names. An engine's own limits are set in spec.limits.",
    ),
    Reason.VALIDATION_FAILED: Advice(
        "The artifact's files or output failed a check",
        "Read the failed check in status.validation or `enginebuild report`, and the validate stage's log.",
    ),
    Reason.PUBLISH_FAILED: Advice(
        "The artifact is built but was not copied to its destination",
        "Check the destination and its credentials, then retry. The artifact is not built again.",
    ),
    Reason.START_TIMEOUT: Advice(
        "The pods did not start in time",
        "Remove the obstacle that the message names, or raise spec.run.startTimeoutSeconds, then retry.",
    ),
    Reason.DEADLINE_EXCEEDED: Advice(
        "The build ran out of time", "Raise spec.run.deadlineSeconds, then retry. Finished stages are not repeated."
    ),
    Reason.RETRIES_EXHAUSTED: Advice(
        "Every allowed attempt failed", "Remove the cause that status.attempts shows, then run `enginebuild retry`."
    ),
    Reason.BUILD_FAILED: Advice(
        "The cause is unknown", "Do as the message says, or read the stage's log from its first error on."
    ),
}
