"""The error that a build raises, and the reasons that conditions carry. Never rename or remove a reason."""

from enum import StrEnum


class Reason(StrEnum):
    PREPARING = "Preparing"
    QUEUED = "Queued"
    STARTING = "Starting"
    CONVERTING = "Converting"
    BUILDING = "Building"
    VALIDATING = "Validating"
    PUBLISHING = "Publishing"
    RETRY_BACKOFF = "RetryBackoff"

    BUILT = "Built"
    CACHE_HIT = "CacheHit"

    SUSPENDED = "Suspended"

    INVALID_SPEC = "InvalidSpec"
    UNSUPPORTED_MODEL = "UnsupportedModel"
    UNSUPPORTED_GPU = "UnsupportedGPU"
    GPU_MISMATCH = "GPUMismatch"
    VERSION_MISMATCH = "VersionMismatch"
    SOURCE_ACCESS_DENIED = "SourceAccessDenied"
    SOURCE_NOT_FOUND = "SourceNotFound"
    SOURCE_CORRUPT = "SourceCorrupt"
    GPU_OUT_OF_MEMORY = "GPUOutOfMemory"
    HOST_OUT_OF_MEMORY = "HostOutOfMemory"
    STORAGE_FULL = "StorageFull"
    SHARED_MEMORY_TOO_SMALL = "SharedMemoryTooSmall"
    COMMUNICATION_FAILED = "CommunicationFailed"
    WORLD_SIZE_MISMATCH = "WorldSizeMismatch"
    ADAPTER_MISMATCH = "AdapterMismatch"
    LIMIT_EXCEEDED = "LimitExceeded"
    VALIDATION_FAILED = "ValidationFailed"
    PUBLISH_FAILED = "PublishFailed"
    START_TIMEOUT = "StartTimeout"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    RETRIES_EXHAUSTED = "RetriesExhausted"
    BUILD_FAILED = "BuildFailed"


# Here, because `enginebuild --help` lists the stages and must not import pydantic.
STAGE_REASONS = {
    "prepare": Reason.PREPARING,
    "baseline": Reason.VALIDATING,
    "screen": Reason.VALIDATING,
    "convert": Reason.CONVERTING,
    "build": Reason.BUILDING,
    "build-vae": Reason.BUILDING,
    "validate": Reason.VALIDATING,
    "publish": Reason.PUBLISHING,
}


class BuildError(Exception):
    """A failure whose cause is known. `field` is the spec's field at fault, and empty where none is.

    `retryable` says whether the same spec may pass on another try. Unset, it is the reason's default in advice.py.
    """

    def __init__(
        self, reason: Reason, field: str, message: str, remedy: str = "", *, retryable: bool | None = None
    ) -> None:
        super().__init__(reason, field, message, remedy)
        self.reason, self.field, self.message, self.remedy, self.retryable = reason, field, message, remedy, retryable

    @property
    def problem(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}".rstrip()
