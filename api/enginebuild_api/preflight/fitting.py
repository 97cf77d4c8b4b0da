"""Finds the smallest layout that passes preflight."""

from collections.abc import Iterator, Sequence

from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.capacity import GPU_MEMORY
from enginebuild_api.preflight.checkable import CHECKABLE
from enginebuild_api.preflight.fixes import layout_fix, layouts_by_size
from enginebuild_api.preflight.model import ARCHITECTURE, ATTENTION_KIND
from enginebuild_api.preflight.modelopt import OUTPUT
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.spec import EngineBuildSpec, Output


def fitted(spec: EngineBuildSpec, facts: Facts, outputs: Sequence[Output]) -> EngineBuildSpec:
    """The spec with its dtype and limits spelled out, as the first of the outputs that the model can become.

    A layout with memory to spare is better than a smaller one without. Where none passes, the result is refused too.
    """
    limits = spec.limits.explicit(facts.shape.max_positions)
    explicit = {"dtype": resolve_dtype(spec, facts.shape), "limits": {"maxSeqLen": limits.max_seq_len}}
    for output in outputs:
        start = patched(spec, explicit | {"output": output.value})
        rules = {finding.rule for finding in run_rules(start, facts)}
        if not rules & {ARCHITECTURE.id, ATTENTION_KIND.id, OUTPUT.id}:
            break
    if CHECKABLE.id in rules:
        start = patched(start, {"validation": {"skip": True}})
    # Of equals, min keeps the first, which is the smallest.
    return min(_scored(start, facts), key=lambda scored: scored[0])[1]


def _scored(spec: EngineBuildSpec, facts: Facts) -> Iterator[tuple[tuple[int, bool], EngineBuildSpec]]:
    for layout in layouts_by_size(spec, facts.shape):
        candidate = patched(spec, layout_fix(spec, layout).patch)
        findings = run_rules(candidate, facts)
        errors = sum(finding.severity == "error" for finding in findings)
        yield (errors, any(finding.rule == GPU_MEMORY.id for finding in findings)), candidate
