"""Finds the smallest layout that passes preflight."""

from collections.abc import Sequence

from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.capacity import GPU_MEMORY
from enginebuild_api.preflight.checkable import CHECKABLE
from enginebuild_api.preflight.findings import errors_in
from enginebuild_api.preflight.fixes import layout_fix, layouts_by_size
from enginebuild_api.preflight.mixing import OUTPUT as MIXED_OUTPUT
from enginebuild_api.preflight.model import ARCHITECTURE, ATTENTION_KIND
from enginebuild_api.preflight.modelopt import OUTPUT
from enginebuild_api.preflight.pytorch_backend import OUTPUT as FORMAT_OUTPUT
from enginebuild_api.preflight.quantized_source import CARRIED
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_RULE_OUT_AN_OUTPUT = {rule.id for rule in (ARCHITECTURE, ATTENTION_KIND, OUTPUT, FORMAT_OUTPUT, MIXED_OUTPUT, CARRIED)}


def fitted(spec: EngineBuildSpec, facts: Facts, outputs: Sequence[Output]) -> EngineBuildSpec:
    """The spec with its dtype and limits spelled out, as the first of the outputs that the model can become.

    A layout with memory to spare is better than a smaller one without. Where none passes, the result is refused too.
    """
    limits = spec.limits.explicit(facts.shape.max_positions)
    explicit = {"dtype": resolve_dtype(spec, facts.shape), "limits": {"maxSeqLen": limits.max_seq_len}}
    for output in outputs:
        start = patched(spec, explicit | {"output": output.value})
        rules = {finding.rule for finding in run_rules(start, facts)}
        if not rules & _RULE_OUT_AN_OUTPUT:
            break
    if CHECKABLE.id in rules:
        start = patched(start, {"validation": {"skip": True}})
    candidates = (patched(start, layout_fix(start, layout).patch) for layout in layouts_by_size(start, facts.shape))
    # Of equals, min keeps the first, which is the smallest.
    return min(candidates, key=lambda candidate: _penalty(candidate, facts))


def _penalty(spec: EngineBuildSpec, facts: Facts) -> tuple[int, bool]:
    findings = run_rules(spec, facts)
    return len(errors_in(findings)), any(finding.rule == GPU_MEMORY.id for finding in findings)
