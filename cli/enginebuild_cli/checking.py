"""What `enginebuild check` shows."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import field_serializer

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.memory import estimate_memory, estimate_text
from enginebuild_api.preflight import check_all, check_spec
from enginebuild_api.preflight.findings import Finding, errors_in
from enginebuild_api.preflight.model import unreadable
from enginebuild_api.records import Record
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.results import MemoryEstimate
from enginebuild_api.resources.spec import MODEL
from enginebuild_cli.model_facts import Configs, VolumeNotGivenError, facts_of


class Verdict(Record):
    name: str
    ok: bool
    findings: list[Finding]
    estimates: MemoryEstimate | None = None

    @field_serializer("estimates")
    def _peaks(self, estimates: MemoryEstimate | None) -> dict[str, int] | None:
        return {"gpuBytes": estimates.gpu_bytes or 0, "hostBytes": estimates.host_bytes} if estimates else None


def check_build(
    build: EngineBuild, model_config: Path | None, volumes: Mapping[str, Path], known: Configs | None = None
) -> Verdict:
    spec, estimates = build.spec, None
    try:
        facts = facts_of(spec, model_config, volumes, known)
        findings, estimates = check_all(spec, facts), estimate_memory(spec, facts.shape)
    except VolumeNotGivenError as error:
        not_found = BuildError(Reason.SOURCE_NOT_FOUND, MODEL, error.message, f"{error.remedy}.")
        findings = [unreadable(not_found), *check_spec(spec)]
    except BuildError as error:
        findings = [unreadable(error), *check_spec(spec)]
    findings.sort(key=lambda finding: finding.severity)
    return Verdict(name=build.metadata.name, ok=not errors_in(findings), findings=findings, estimates=estimates)


def verdict_text(verdict: Verdict) -> str:
    lines = [f"{verdict.name}: {'ok' if verdict.ok else 'refused'}", *finding_lines(verdict.findings)]
    if verdict.ok and verdict.estimates:
        lines.append(f"  {estimate_text(verdict.estimates)}")
    return "\n".join(lines)


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    return [
        f"  {each.severity} [{each.rule}] {each.field}\n    {each.message}\n    {each.suggestion}" for each in findings
    ]
