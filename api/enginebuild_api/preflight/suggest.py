"""Chooses each finding's suggestion by running the rules again on the spec as it would then be."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from pydantic import ValidationError

from enginebuild_api.preflight.findings import Finding, Fix
from enginebuild_api.spec import EngineBuildSpec

Check = Callable[[EngineBuildSpec], list[Finding]]

# How many fixes that help are compared, and how many other layouts are named.
_COMPARED = 8
_ALSO_NAMED = 3


@dataclass(frozen=True)
class _Trial:
    fix: Fix
    spec: EngineBuildSpec
    errors: list[Finding]
    # The finding is gone, rather than turned into a warning.
    cleared: bool


def patched(spec: EngineBuildSpec, patch: Mapping[str, Any]) -> EngineBuildSpec:
    document = _merged(spec.model_dump(mode="json", exclude_defaults=True), patch, keep_nulls=False)
    return EngineBuildSpec.model_validate(document)


def with_suggestions(spec: EngineBuildSpec, check: Check) -> list[Finding]:
    findings = check(spec)
    best_fix = partial(_best_fix, spec=spec, errors=_errors(findings), check=check)
    return [_settled(finding, best_fix(finding)) for finding in findings]


def _best_fix(finding: Finding, spec: EngineBuildSpec, errors: list[Finding], check: Check) -> Fix | None:
    """An error's fix goes on to fix the other errors where it can, so that following it gives a spec that passes."""
    trials = []
    for trial in islice(_helpful(finding, spec, errors, check), _COMPARED):
        trials.append(trial)
        if trial.cleared and not trial.errors and not trial.fix.label:
            break
    if not trials:
        return None
    best = min(trials, key=lambda trial: (len(trial.errors), not trial.cleared))
    if finding.severity == "error" and best.errors:
        rest = _best_fix(best.errors[0], best.spec, best.errors, check)
        patch = rest and _merged(best.fix.patch, rest.patch, keep_nulls=True)
        return Fix(f"{best.fix.text} Then: {rest.text}", patch) if rest else best.fix
    others = [each.fix.label for each in trials if each is not best and each.cleared and not each.errors]
    named = ", ".join(list(filter(None, others))[:_ALSO_NAMED])
    return Fix(f"{best.fix.text} Other layouts that work: {named}.", best.fix.patch) if named else best.fix


def _helpful(finding: Finding, spec: EngineBuildSpec, errors: list[Finding], check: Check) -> Iterator[_Trial]:
    """The fixes that add no error, and after which the finding is gone or no longer an error."""
    tolerated = {error.key for error in errors} - {finding.key}
    for fix in finding.fixes:
        try:
            changed = patched(spec, fix.patch)
        except ValidationError:
            continue
        after = check(changed)
        cleared = all(other.key != finding.key for other in after)
        if (cleared or finding.severity == "error") and {error.key for error in _errors(after)} <= tolerated:
            yield _Trial(fix, changed, _errors(after), cleared)


def _settled(finding: Finding, fix: Fix | None) -> Finding:
    if fix:
        return finding.replace(suggestion=fix.text, patch=fix.patch, fixes=())
    return finding.replace(suggestion=finding.suggestion or "No single change to the spec clears this.", fixes=())


def _errors(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def _merged(document: Any, patch: Any, *, keep_nulls: bool) -> Any:
    """A JSON merge patch. With `keep_nulls` the document is a patch too, and the result does what both do."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(document) if isinstance(document, Mapping) else {}
    merged |= {key: _merged(merged.get(key), value, keep_nulls=keep_nulls) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if keep_nulls or value is not None or key not in patch}
