"""How a pod tells the operator what happened: progress in log lines, the result in its termination message."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field, ValidationError

from enginebuild_api.base import Record
from enginebuild_api.reasons import Reason
from enginebuild_api.results import Artifact, Metrics, Progress, Resolved, ValidationResult

# The kubelet keeps only the last 4096 bytes of a termination message.
MAX_REPORT_BYTES = 3071
PROGRESS_PREFIX = "enginebuild-progress "


class Failure(Record):
    reason: Reason
    message: str
    stage: str | None = None
    rank: int | None = None


class Report(Record):
    """Prepare ends in Prepared, CacheHit or Failed; the launcher in Built or Failed. Only Failed exits non-zero."""

    version: Literal[1] = 1
    run_id: str
    outcome: Literal["Prepared", "CacheHit", "Built", "Failed"]
    failure: Failure | None = None
    resolved: Resolved | None = None
    warnings: list[str] = Field(default_factory=list)
    metrics: Metrics = Field(default_factory=Metrics)
    validation: ValidationResult | None = None
    artifact: Artifact | None = None
    # The report with nothing cut, relative to the workspace.
    full_report: str | None = None

    def encode(self) -> str:
        """The fullest form that fits a termination message."""
        for form in self._shorter_forms():
            text = form.model_dump_json(exclude_none=True)
            if len(text.encode()) <= MAX_REPORT_BYTES:
                break
        return text

    def verdict(self) -> tuple[Reason, str]:
        """The reason and message of the Ready condition, for a report that ends the build."""
        if self.failure:
            return self.failure.reason, self.failure.message
        if self.outcome in ("Built", "CacheHit") and self.artifact and self.validation:
            if self.validation.result == "Skipped":
                return Reason(self.outcome), f"Stored at {self.artifact.uri}, unvalidated: spec.validation.skip is set."
            if self.validation.result == "Passed":
                return Reason(self.outcome), f"Validated and stored at {self.artifact.uri}."
        return Reason.BUILD_FAILED, f"The builder reported {self.outcome} without a validated artifact."

    def _shorter_forms(self) -> Iterator["Report"]:
        yield self
        for size in (400, 200, 100, 0):
            validation = self.validation and self.validation.replace(
                checks=[
                    check.replace(message=None if check.result == "Passed" else _cut(check.message or "", size) or None)
                    for check in self.validation.checks
                ]
            )
            form = self.replace(
                failure=self.failure and self.failure.replace(message=_cut(self.failure.message, 600 + 2 * size)),
                warnings=[_cut(warning, max(size, 100)) for warning in self.warnings[: 3 + size // 50]],
                validation=validation,
            )
            yield form
        form = form.replace(validation=validation and validation.replace(checks=[]), warnings=[])
        yield form
        yield form.replace(resolved=form.resolved and form.resolved.replace(model=None, architecture=None))


def _cut(text: str, size: int) -> str:
    """Cuts to a number of bytes, after replacing the control characters that JSON would spell in six."""
    data = "".join(char if char >= " " else " " for char in text).encode(errors="replace")
    return data.decode() if len(data) <= size else data[:size].decode(errors="ignore") + "..." * bool(size)


def decode_report(message: str | None) -> Report | None:
    """None for a message that is missing, cut short or of another version. That never means success."""
    try:
        return Report.model_validate_json(message or "")
    except ValidationError:
        return None


def encode_progress(progress: Progress) -> str:
    return PROGRESS_PREFIX + progress.model_dump_json(exclude_none=True)


def last_progress(log: str) -> Progress | None:
    for line in reversed(log.splitlines()):
        if line.startswith(PROGRESS_PREFIX):
            try:
                return Progress.model_validate_json(line.removeprefix(PROGRESS_PREFIX))
            except ValidationError:
                continue
    return None
