"""How a rule is declared, and what it says.

A module of rules declares each as a constant, and has a function that yields their findings:

    BEAMS = Rule("beams", "spec.limits.maxBeamWidth", "certain", "Lookahead decoding runs with one beam.")
    yield BEAMS.finding(f"{beams} beams are too many.", fixes=[setting("limits.maxBeamWidth", 1)])

That function is listed in this package's __init__.py, and the rule then appears in docs/preflight.md.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import Field, SkipValidation

from enginebuild_api.errors import Reason
from enginebuild_api.records import Record
from enginebuild_api.resources.spec import EngineBuildSpec

# certain: read in the library's source, or arithmetic. reported: seen to fail in a public report.
# inferred: likely to fail. advice: it builds, but perhaps not as was meant. The last two only warn.
Grade = Literal["certain", "reported", "inferred", "advice"]
Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Fix:
    """A change that may clear a finding: a sentence, and the same as a JSON merge patch of the spec."""

    text: str
    patch: dict[str, Any]
    # The name of the layout that it sets, if it sets one.
    label: str = ""


def setting(path: str, value: object) -> Fix:
    """The fix that sets one field, such as limits.maxBeamWidth. None removes it."""
    patch: Any = value
    for name in reversed(path.split(".")):
        patch = {name: patch}
    shown = str(value).lower() if isinstance(value, bool) else value
    return Fix(f"Remove {path}." if value is None else f"Set {path} to {shown}.", patch)


class Finding(Record):
    rule: str
    severity: Severity = "error"
    field: str
    message: str
    suggestion: str
    reason: Reason = Field(Reason.INVALID_SPEC, exclude=True)
    # Candidates, best first. They are tried lazily, and the first that passes becomes the suggestion.
    fixes: SkipValidation[Iterable[Fix]] = Field((), exclude=True, repr=False)
    # The suggestion as a merge patch of the spec. None where no change to the spec helps.
    patch: dict[str, Any] | None = Field(None, exclude=True)

    @property
    def key(self) -> tuple[str, str]:
        return self.rule, self.field

    def __str__(self) -> str:
        return f"{self.field}: {self.message} {self.suggestion}"


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


RULES: dict[str, "Rule"] = {}


@dataclass(frozen=True)
class Rule:
    id: str
    field: str
    grade: Grade
    # One line for the docs' table: what must hold.
    description: str
    reason: Reason = Reason.INVALID_SPEC
    # False where our own stages could not go on, or Ready would mean nothing.
    waivable: bool = True

    def __post_init__(self) -> None:
        assert self.id not in RULES, f"two rules are named {self.id}"
        RULES[self.id] = self

    @property
    def severity(self) -> Severity:
        return "error" if self.grade in ("certain", "reported") else "warning"

    def finding(
        self, message: str, suggestion: str = "", *, fixes: Iterable[Fix] = (), field: str = "", warn: bool = False
    ) -> Finding:
        """`suggestion` stands where no fix passes. `warn` is for a case that the rule's evidence does not cover."""
        return Finding(
            rule=self.id,
            severity="warning" if warn else self.severity,
            field=field or self.field,
            message=message,
            suggestion=suggestion,
            reason=self.reason,
            fixes=fixes,
        )

    def finding_at(self, path: str, message: str, suggestion: str = "", *, fix_to: object = None) -> Finding:
        """A finding about spec.PATH, whose fix sets that field to `fix_to`. None removes it."""
        return self.finding(message, suggestion, fixes=[setting(path, fix_to)], field=f"spec.{path}")


WAIVER = Rule("waiver", "spec.preflight.waive", "advice", "Each waiver names a rule that can be waived.")


def check_waivers(spec: EngineBuildSpec) -> Iterator[Finding]:
    waivable = [rule.id for rule in RULES.values() if rule.waivable]
    for index, name in enumerate(spec.preflight.waive):
        if name in waivable:
            continue
        close = [] if name in RULES else get_close_matches(name, waivable, n=1)
        kept = [other for other in spec.preflight.waive if other in waivable]
        yield WAIVER.finding(
            f"The rule {name} cannot be waived." if name in RULES else f"No rule is named {name!r}.",
            fixes=[Fix(f"Did you mean {close[0]}?" if close else "Remove it.", {"preflight": {"waive": kept + close}})],
            field=f"{WAIVER.field}[{index}]",
        )


def apply_waivers(spec: EngineBuildSpec, findings: Iterable[Finding]) -> list[Finding]:
    waived = {name for name in spec.preflight.waive if name in RULES and RULES[name].waivable}
    return [
        finding.replace(severity="warning", message=f"{finding.message} The rule {finding.rule} is waived.")
        if finding.severity == "error" and finding.rule in waived
        else finding
        for finding in findings
    ]
