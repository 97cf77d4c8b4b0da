"""The reasons that conditions carry. They are API: never rename or remove one."""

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


class BuildError(Exception):
    """A failure whose cause is known. The message names the field or file, and the fix.

    `retryable` says whether the same spec may pass on another try. Unset, it is the reason's default in advice.py.
    """

    def __init__(self, reason: Reason, message: str, *, retryable: bool | None = None) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.retryable = retryable

    def __str__(self) -> str:
        return self.message
