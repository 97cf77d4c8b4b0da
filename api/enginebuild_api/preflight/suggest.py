"""Chooses each finding's suggestion by running the rules again on the spec as it would then be."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from enginebuild_api.preflight.findings import Finding, Fix, errors_in
from enginebuild_api.resources.spec import EngineBuildSpec

Check = Callable[[EngineBuildSpec], list[Finding]]

# How many fixes that help are compared, and how many other layouts are named.
_COMPARED = 8
_ALSO_NAMED = 3
_DETOURS = 3


@dataclass(frozen=True)
class _Trial:
    fix: Fix
    spec: EngineBuildSpec
    errors: list[Finding]
    # The finding is gone, rather than turned into a warning.
    cleared: bool

    @property
    def passes(self) -> bool:
        return self.cleared and not self.errors

    def leaves_only(self, tolerated: set[tuple[str, str]]) -> bool:
        return all(error.key in tolerated for error in self.errors)


def patched(spec: EngineBuildSpec, patch: Mapping[str, Any]) -> EngineBuildSpec:
    document = _merged(spec.model_dump(mode="json", exclude_defaults=True), patch, keep_nulls=False)
    return EngineBuildSpec.model_validate(document)


def with_suggestions(spec: EngineBuildSpec, check: Check) -> list[Finding]:
    findings = check(spec)
    errors = errors_in(findings)
    return [_with_suggestion(finding, _best_fix(finding, spec, errors, check)) for finding in findings]


def _best_fix(
    finding: Finding, spec: EngineBuildSpec, errors: list[Finding], check: Check, *, detours: bool = True
) -> Fix | None:
    """An error's fix goes on to fix the other errors where it can, so that following it gives a spec that passes."""
    tolerated = {error.key for error in errors} - {finding.key}
    helpful: list[_Trial] = []
    harmful: list[_Trial] = []
    for trial in _trials(finding, spec, check):
        (helpful if trial.leaves_only(tolerated) else harmful).append(trial)
        if len(helpful) == _COMPARED or (trial.passes and not trial.fix.label):
            break
    if not helpful:
        # A fix that causes a new error will do if one more step clears that.
        routes = (
            _continued(trial, spec, check) for trial in harmful[: _DETOURS * (detours and finding.severity == "error")]
        )
        found = next((route for route in routes if route.leaves_only(tolerated)), None)
        return found.fix if found else None
    best = min(helpful, key=lambda trial: (len(trial.errors), not trial.cleared))
    if finding.severity == "error" and best.errors:
        route = _continued(best, spec, check, detours=detours)
        return route.fix if route.leaves_only(tolerated) else best.fix
    others = [trial.fix.label for trial in helpful if trial is not best and trial.passes and trial.fix.label]
    named = ", ".join(others[:_ALSO_NAMED])
    return Fix(f"{best.fix.text} Other layouts that work: {named}.", best.fix.patch) if named else best.fix


def _trials(finding: Finding, spec: EngineBuildSpec, check: Check) -> Iterator[_Trial]:
    """The fixes after which the finding is gone, or no longer an error."""
    for fix in finding.fixes:
        try:
            changed = patched(spec, fix.patch)
        except ValidationError:
            continue
        after = check(changed)
        left = {other.severity for other in after if other.key == finding.key}
        if not left & {"error", finding.severity}:
            yield _Trial(fix, changed, errors_in(after), cleared=not left)


def _continued(trial: _Trial, start: EngineBuildSpec, check: Check, *, detours: bool = False) -> _Trial:
    rest = _best_fix(trial.errors[0], trial.spec, trial.errors, check, detours=detours)
    if rest is None:
        return trial
    both = Fix(f"{trial.fix.text} Then: {rest.text}", _merged(trial.fix.patch, rest.patch, keep_nulls=True))
    changed = patched(start, both.patch)
    return _Trial(both, changed, errors_in(check(changed)), trial.cleared)


def _with_suggestion(finding: Finding, fix: Fix | None) -> Finding:
    if fix:
        return finding.replace(suggestion=fix.text, patch=fix.patch, fixes=())
    return finding.replace(suggestion=finding.suggestion or "No single change to the spec clears this.", fixes=())


def _merged(document: Any, patch: Any, *, keep_nulls: bool) -> Any:
    """A JSON merge patch. With `keep_nulls` the document is a patch too, and the result does what both do."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(document) if isinstance(document, Mapping) else {}
    merged |= {key: _merged(merged.get(key), value, keep_nulls=keep_nulls) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if keep_nulls or value is not None or key not in patch}
