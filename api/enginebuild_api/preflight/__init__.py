"""Pure rules that refuse a doomed build before any weights are downloaded. findings.py shows how to add one."""

from collections.abc import Callable, Iterable
from functools import partial

from enginebuild_api.errors import BuildError
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.capacity import check_gpu_memory
from enginebuild_api.preflight.checkable import (
    check_bounds,
    check_model_runs,
    check_refresh,
    check_tasks,
    check_world_runs,
)
from enginebuild_api.preflight.diffusion import check_diffusion, check_diffusion_memory
from enginebuild_api.preflight.engine_args import check_engine_args, check_flags, check_random_weights
from enginebuild_api.preflight.findings import Finding, apply_waivers, check_waivers, errors_in
from enginebuild_api.preflight.gpu import check_gpu
from enginebuild_api.preflight.layout import check_layout
from enginebuild_api.preflight.library import check_declared_release, check_transformers
from enginebuild_api.preflight.limits import check_limits
from enginebuild_api.preflight.lora import check_adapters
from enginebuild_api.preflight.merging import check_merge_settings, check_merge_source
from enginebuild_api.preflight.mixing import check_mixing, check_mixture
from enginebuild_api.preflight.model import check_architecture, check_engine_only, check_source, check_task
from enginebuild_api.preflight.modelopt import check_modelopt
from enginebuild_api.preflight.plugins import check_options, check_plugins
from enginebuild_api.preflight.pod_memory import check_pod_memory
from enginebuild_api.preflight.positions import check_positions
from enginebuild_api.preflight.publishing import check_publish
from enginebuild_api.preflight.pytorch_backend import check_pytorch_backend
from enginebuild_api.preflight.quantized_source import check_quantized_source
from enginebuild_api.preflight.run_fields import check_run_fields
from enginebuild_api.preflight.speculation import check_speculation
from enginebuild_api.preflight.suggest import with_suggestions
from enginebuild_api.preflight.widths import check_widths
from enginebuild_api.resources.spec import EngineBuildSpec

SpecCheck = Callable[[EngineBuildSpec], Iterable[Finding]]
ModelCheck = Callable[[EngineBuildSpec, Facts], Iterable[Finding]]

# These need nothing from the model.
SPEC_CHECKS: list[SpecCheck] = [
    check_diffusion,
    check_engine_args,
    check_world_runs,
    check_engine_only,
    check_mixing,
    check_publish,
    check_merge_settings,
    check_run_fields,
    check_waivers,
]
# These run for every model.
MODEL_CHECKS: list[ModelCheck] = [
    check_source,
    check_quantized_source,
    check_gpu,
    check_pod_memory,
    check_diffusion_memory,
    check_bounds,
    check_refresh,
]
# These run for text models, and not for diffusion.
TEXT_CHECKS: list[ModelCheck] = [
    check_architecture,
    check_random_weights,
    check_modelopt,
    check_mixture,
    check_pytorch_backend,
    check_transformers,
    check_task,
    check_layout,
    check_widths,
    check_positions,
    check_adapters,
    check_merge_source,
    check_gpu_memory,
    check_model_runs,
]
# These run for a text model's engine.
ENGINE_SPEC_CHECKS: list[SpecCheck] = [check_options, check_speculation, check_tasks]
ENGINE_CHECKS: list[ModelCheck] = [check_plugins, check_flags, check_limits]


def check_spec(spec: EngineBuildSpec) -> list[Finding]:
    """The rules that need nothing from the model."""
    return with_suggestions(spec, run_rules)


def check_model(spec: EngineBuildSpec, facts: Facts) -> list[Finding]:
    """The rules that need the model's config.json."""
    known = {finding.key for finding in run_rules(spec)}
    return [finding for finding in check_all(spec, facts) if finding.key not in known]


def check_all(spec: EngineBuildSpec, facts: Facts) -> list[Finding]:
    return with_suggestions(spec, partial(run_rules, facts=facts))


def enforce(findings: Iterable[Finding]) -> list[str]:
    """Raises for the errors among the findings, and returns the warnings."""
    findings = list(findings)
    if errors := errors_in(findings):
        first, *others = errors
        if not others:
            raise BuildError(first.reason, first.field, first.message, first.suggestion)
        # With several errors, each keeps its suggestion beside it.
        raise BuildError(first.reason, first.field, " ".join([first.message, first.suggestion, *map(str, others)]))
    return [str(finding) for finding in findings]


def run_rules(spec: EngineBuildSpec, facts: Facts | None = None) -> list[Finding]:
    """The findings, before their suggestions are chosen."""
    text, engine = not spec.diffusion, spec.is_text_engine
    found = [finding for check in SPEC_CHECKS + ENGINE_SPEC_CHECKS * engine for finding in check(spec)]
    found += check_declared_release(spec, facts)
    if facts:
        checks = MODEL_CHECKS + TEXT_CHECKS * text + ENGINE_CHECKS * engine
        found += [finding for check in checks for finding in check(spec, facts)]
    return apply_waivers(spec, found)
