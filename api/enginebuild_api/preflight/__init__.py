"""Pure rules that refuse a doomed build before any weights are downloaded. findings.py shows how to add one."""

from collections.abc import Callable, Iterable
from functools import partial

from enginebuild_api.facts import Facts
from enginebuild_api.preflight.diffusion import check_diffusion
from enginebuild_api.preflight.engine_args import check_engine_args, check_random_weights
from enginebuild_api.preflight.findings import Finding
from enginebuild_api.preflight.layout import check_layout
from enginebuild_api.preflight.model import check_architecture
from enginebuild_api.preflight.modelopt import check_modelopt
from enginebuild_api.preflight.suggest import with_suggestions
from enginebuild_api.preflight.support import check_features, check_source
from enginebuild_api.preflight.waivers import apply_waivers, check_waivers
from enginebuild_api.reasons import BuildError
from enginebuild_api.spec import EngineBuildSpec

SpecCheck = Callable[[EngineBuildSpec], Iterable[Finding]]
ModelCheck = Callable[[EngineBuildSpec, Facts], Iterable[Finding]]

# These need nothing from the model.
SPEC_CHECKS: list[SpecCheck] = [
    check_features,
    check_diffusion,
    check_engine_args,
    check_waivers,
]
# These run for every model.
MODEL_CHECKS: list[ModelCheck] = [
    lambda spec, facts: check_source(spec, facts.shape),
]
# These run for text models, and not for diffusion.
TEXT_CHECKS: list[ModelCheck] = [
    check_architecture,
    check_random_weights,
    check_modelopt,
    lambda spec, facts: check_layout(spec, facts.shape),
]


def check_spec(spec: EngineBuildSpec) -> list[Finding]:
    """The rules that need nothing from the model."""
    return with_suggestions(spec, _findings)


def check_model(spec: EngineBuildSpec, facts: Facts) -> list[Finding]:
    """The rules that need the model's config.json."""
    known = {(finding.rule, finding.field) for finding in _findings(spec)}
    return [finding for finding in check_all(spec, facts) if (finding.rule, finding.field) not in known]


def check_all(spec: EngineBuildSpec, facts: Facts) -> list[Finding]:
    return with_suggestions(spec, partial(_findings, facts=facts))


def enforce(findings: Iterable[Finding]) -> list[str]:
    """Raises for the errors among the findings, and returns the warnings."""
    findings = list(findings)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise BuildError(errors[0].reason, " ".join(map(str, errors)))
    return [str(finding) for finding in findings]


def _findings(spec: EngineBuildSpec, facts: Facts | None = None) -> list[Finding]:
    found = [finding for check in SPEC_CHECKS for finding in check(spec)]
    if facts:
        checks = MODEL_CHECKS if facts.shape.architecture == "DiT" else MODEL_CHECKS + TEXT_CHECKS
        found += [finding for check in checks for finding in check(spec, facts)]
    return apply_waivers(spec, found)
