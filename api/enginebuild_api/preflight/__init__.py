"""Pure rules that refuse a doomed build before any weights are downloaded."""

from collections.abc import Iterable

from enginebuild_api.facts import Facts
from enginebuild_api.preflight.findings import Finding
from enginebuild_api.preflight.layout import check_layout
from enginebuild_api.preflight.support import check_features, check_source
from enginebuild_api.reasons import BuildError
from enginebuild_api.spec import EngineBuildSpec


def check_spec(spec: EngineBuildSpec) -> list[Finding]:
    """The rules that need nothing from the model."""
    return [*check_features(spec)]


def check_model(spec: EngineBuildSpec, facts: Facts) -> list[Finding]:
    """The rules that need the model's config.json."""
    return [*check_source(spec, facts.shape), *check_layout(spec, facts.shape)]


def enforce(findings: Iterable[Finding]) -> list[str]:
    """Raises for the errors among the findings, and returns the warnings."""
    findings = list(findings)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise BuildError(errors[0].reason, " ".join(map(str, errors)))
    return [str(finding) for finding in findings]
