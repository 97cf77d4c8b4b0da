"""Turns an exception, or a failed program's log, into the failure that the status shows."""

import traceback
from collections.abc import Callable
from pathlib import Path

from enginebuild_api.diagnosis import diagnose_exit, diagnose_file, diagnose_text, excerpt, is_kill
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.report import Failure
from enginebuild_builder.system.credentials import known_secrets, without_secrets


class StageError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def failure_of(error: Exception, stage: str, rank: int | None = None) -> Failure:
    if isinstance(error, StageError):
        return error.failure
    if isinstance(error, BuildError):
        return Failure.of(error).replace(stage=stage, rank=rank).redacted(known_secrets())
    found = diagnose_text(without_secrets("".join(traceback.format_exception(error))))
    if found.reason is Reason.BUILD_FAILED and not found.retryable:
        message = f"{_failed(stage, rank)}: {excerpt(without_secrets(f'{type(error).__name__}: {error}'))}"
        return found.replace(stage=stage, rank=rank, message=message.rstrip(".") + ".", evidence=None)
    return found.replace(stage=stage, rank=rank, message=f"{_failed(stage, rank)}. {found.message}")


def failure_from_log(stage: str, status: int, log: Path, shown_as: str, memory_kill: Callable[[], str]) -> Failure:
    """For a program that ended without saying why. `memory_kill` gives the evidence of an OOM kill, if any."""
    with log.open("rb") as file:
        found = diagnose_exit(status, diagnose_file(file))
    if is_kill(found) and (proof := memory_kill()):
        found = diagnose_text(proof).replace(rank=found.rank)
    message = f"{_failed(stage, found.rank)} with exit status {status}. {found.message}"
    return found.replace(stage=stage, message=f"{message} Its log is {shown_as} in the workspace.")


def _failed(stage: str, rank: int | None) -> str:
    return f"{stage} failed" if rank is None else f"{stage} failed on rank {rank}"
