"""Turns an exception into the failure that the status shows."""

import errno

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.report import Failure


def failure_of(error: Exception, stage: str, rank: int | None = None) -> Failure:
    reason, message = Reason.BUILD_FAILED, f"{stage} failed: {type(error).__name__}: {error}"
    if isinstance(error, BuildError):
        reason, message = error.reason, error.message
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        reason, message = Reason.STORAGE_FULL, f"spec.workspace: {error}. Enlarge the volume or delete old artifacts."
    elif isinstance(error, MemoryError):
        reason, message = Reason.HOST_OUT_OF_MEMORY, f"{stage} ran out of host memory. Raise the pod's memory limit."
    return Failure(reason=reason, message=message, stage=stage, rank=rank)
