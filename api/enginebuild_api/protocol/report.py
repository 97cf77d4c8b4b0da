"""How a pod tells the operator what happened: progress in log lines, the result in its termination message."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from enginebuild_api.advice import ADVICE
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.checks import CHOICE_ACCURACY, EXACT_ACCURACY
from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.refresh import Sighting
from enginebuild_api.records import Record
from enginebuild_api.resources.results import Artifact, Check, Diagnosis, Metrics, Progress, Resolved, ValidationResult

# The kubelet keeps only the last 4096 bytes of a termination message.
MAX_REPORT_BYTES = 3071
PROGRESS_PREFIX = "enginebuild-progress "


class Failure(Diagnosis):
    reason: Reason
    message: str

    @model_validator(mode="before")
    @classmethod
    def _default_retryable(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("retryable") is None:
            advice = next((advice for reason, advice in ADVICE.items() if reason == fields.get("reason")), None)
            return fields | {"retryable": bool(advice and advice.retryable)}
        return fields

    @classmethod
    def of(cls, error: BuildError) -> Self:
        known = {"field": error.field or None, "remedy": error.remedy or None, "retryable": error.retryable}
        return cls.model_validate({"reason": error.reason, "message": error.problem, **known})

    def redacted(self, secrets: Sequence[str]) -> Self:
        texts = {"message": self.message, "evidence": self.evidence, "remedy": self.remedy}
        return self.replace(**{name: redact(text, secrets) for name, text in texts.items() if text})

    def diagnosis(self) -> Diagnosis:
        """For the status, where the remedy is never blank."""
        advice = ADVICE.get(self.reason, ADVICE[Reason.BUILD_FAILED])
        return Diagnosis.model_validate({"remedy": advice.remedy} | self.dump())

    def text(self) -> str:
        """The evidence is last, because an Event keeps only the start."""
        return " ".join(filter(None, (self.message, self.remedy, self.evidence and f"Evidence: {self.evidence}")))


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
    # Of a look-up of the sources, whose outcome is Prepared or Failed.
    sighting: Sighting | None = None
    # Only in the full report.
    quantization: Choices | None = None
    # The report with nothing cut, relative to the workspace.
    full_report: str | None = None

    def encode(self) -> str:
        """The fullest form that fits a termination message."""
        for form in self.without_details()._shorter_forms():
            text = form.model_dump_json(exclude_none=True)
            if len(text.encode()) <= MAX_REPORT_BYTES:
                break
        return text

    def without_details(self) -> "Report":
        """As a status shows it."""
        return self.replace(validation=self.validation and self.validation.replace(details=None), quantization=None)

    def redacted(self, secrets: Sequence[str] = ()) -> "Report":
        """Without credentials in the texts that may quote a library or a server."""
        validation = self.validation and self.validation.replace(
            checks=[
                each.replace(message=each.message and redact(each.message, secrets)) for each in self.validation.checks
            ]
        )
        warnings = [redact(warning, secrets) for warning in self.warnings]
        return self.replace(
            failure=self.failure and self.failure.redacted(secrets), warnings=warnings, validation=validation
        )

    def verdict(self) -> tuple[Reason, str]:
        """The reason and message of the Ready condition, for a report that ends the build."""
        if self.failure:
            return self.failure.reason, self.failure.text()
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
                checks=[_cut_check(check, size) for check in self.validation.checks]
            )
            form = self.replace(
                failure=self.failure and _cut_failure(self.failure, size),
                warnings=[_cut(warning, max(size, 100)) for warning in self.warnings[: 3 + size // 50]],
                validation=validation,
            )
            yield form
        if validation:
            yield from (form.replace(validation=validation.replace(checks=kept)) for kept in _fewer(validation.checks))
        form = form.replace(validation=validation and validation.replace(checks=[]), warnings=[])
        yield form
        yield form.replace(resolved=form.resolved and form.resolved.replace(model=None, architecture=None))


def _fewer(checks: Sequence[Check]) -> Iterator[list[Check]]:
    """One less each time. Those that only found no problem go first, and those that failed last."""
    order = sorted(range(len(checks)), key=lambda at: (checks[at].result != "Failed", checks[at].threshold == 0))
    for count in range(len(checks) - 1, 0, -1):
        yield [checks[at] for at in sorted(order[:count])]


def _cut_check(check: Check, size: int) -> Check:
    """A passed check's message goes first, unless it holds the accuracies. A standard error goes last."""
    matters = check.result != "Passed" or check.name in (CHOICE_ACCURACY, EXACT_ACCURACY)
    message = _cut(check.message or "", size) if matters else ""
    return check.replace(message=message or None, standard_error=check.standard_error if size else None)


def _cut_failure(failure: Failure, size: int) -> Failure:
    return failure.replace(
        message=_cut(failure.message, 600 + 2 * size),
        evidence=failure.evidence and _cut(failure.evidence, 200 + size),
        remedy=failure.remedy and _cut(failure.remedy, 200 + size),
    )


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
