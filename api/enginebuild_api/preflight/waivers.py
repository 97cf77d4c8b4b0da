"""spec.preflight.waive."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from enginebuild_api.preflight.findings import RULES, Finding, Fix, Rule
from enginebuild_api.resources.spec import EngineBuildSpec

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
