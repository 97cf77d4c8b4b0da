"""Chooses each finding's suggestion by running the rules again on the spec as it would then be."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from enginebuild_api.preflight.findings import Finding, Fix
from enginebuild_api.spec import EngineBuildSpec

Check = Callable[[EngineBuildSpec], list[Finding]]


def patched(spec: EngineBuildSpec, patch: Mapping[str, Any]) -> EngineBuildSpec:
    return EngineBuildSpec.model_validate(_merged(spec.model_dump(mode="json", exclude_defaults=True), patch))


def with_suggestions(spec: EngineBuildSpec, check: Check) -> list[Finding]:
    findings = check(spec)
    errors = _errors(findings)
    return [_settled(finding, _best_fix(finding, spec, errors, check)) for finding in findings]


def _best_fix(finding: Finding, spec: EngineBuildSpec, errors: set[str], check: Check) -> Fix | None:
    """The first that leaves no error at all, or else the first that clears the finding and adds no error."""
    partial = None
    for fix in finding.fixes:
        try:
            after = check(patched(spec, fix.patch))
        except ValidationError:
            continue
        if any((other.rule, other.field) == (finding.rule, finding.field) for other in after):
            continue
        if not _errors(after):
            return fix
        if partial is None and _errors(after) <= errors:
            partial = fix
    return partial


def _settled(finding: Finding, fix: Fix | None) -> Finding:
    if fix:
        return finding.replace(suggestion=fix.text, patch=fix.patch, fixes=())
    return finding.replace(suggestion=finding.suggestion or "No change to this field alone clears it.", fixes=())


def _errors(findings: list[Finding]) -> set[str]:
    return {finding.rule for finding in findings if finding.severity == "error"}


def _merged(document: Any, patch: Any) -> Any:
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(document) if isinstance(document, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value)
    return merged
