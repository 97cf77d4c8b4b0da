"""Turns an exception, or a failed program's log, into the failure that the status shows."""

import errno
import os
import re
from pathlib import Path

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.report import Failure

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|PASSWORD|SECRET|(ACCESS|API)_KEY)(_(?!PATH|FILE)|$)")
_LOG_TAIL_BYTES = 1 << 18
_ERROR_LINE = re.compile(r"\w*(Error|Exception)\b|\berror:|\[E\]|exited on signal")


def known_secrets() -> list[str]:
    return [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]


def failure_of(error: Exception, stage: str, rank: int | None = None) -> Failure:
    reason, message = Reason.BUILD_FAILED, f"{stage} failed: {type(error).__name__}: {error}"
    if isinstance(error, BuildError):
        return Failure(reason=error.reason, message=error.message, stage=stage, rank=rank).replace(
            **({} if error.retryable is None else {"retryable": error.retryable})
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        reason, message = Reason.STORAGE_FULL, f"spec.workspace: {error}. Enlarge the volume or delete old artifacts."
    elif isinstance(error, MemoryError):
        reason, message = Reason.HOST_OUT_OF_MEMORY, f"{stage} ran out of host memory. Raise the pod's memory limit."
    return Failure(reason=reason, message=message, stage=stage, rank=rank)


def failure_from_log(stage: str, status: int, log: Path, shown_as: str) -> Failure:
    """For a program that ended without saying why."""
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    evidence = next((f" {line.strip()[:400]}" for line in lines if _ERROR_LINE.search(line)), "")
    message = f"{stage} ended with exit status {status}.{evidence} Its log is {shown_as} in the workspace."
    return Failure(reason=Reason.BUILD_FAILED, message=message, stage=stage)
