"""What `enginebuild plan` shows."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from enginebuild_api.errors import BuildError
from enginebuild_api.planning.resolve import resolve_job
from enginebuild_api.planning.stages import Stage, plan_stages
from enginebuild_api.preflight import check_model, check_spec, enforce
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.protocol.report import Failure
from enginebuild_api.records import Record
from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.results import Resolved
from enginebuild_cli.model_facts import Configs, facts_of
from enginebuild_cli.sharing import Work, work_of
from enginebuild_operator.manifests import planned_manifests, planned_request
from enginebuild_operator.settings import Settings

# Capitals stand in paths for what is known only once the sources' files are hashed.
_KEY = "KEY"


class Plan(Record):
    name: str
    stages: list[Stage] = Field(default_factory=list)
    manifests: list[dict[str, Any]] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    # Why nothing would run.
    failure: Failure | None = None
    work: Work | None = Field(None, exclude=True)


def plan_build(
    build: EngineBuild, model_config: Path | None, volumes: Mapping[str, Path], known: Configs | None = None
) -> Plan:
    settings = Settings()
    try:
        warnings = enforce(check_spec(build.spec))
        facts = facts_of(build.spec, model_config, volumes, known)
        warnings += enforce(check_model(build.spec, facts))
    except BuildError as error:
        return Plan(name=build.metadata.name, failure=Failure.of(error))
    inputs = {field: Fetched(folder=field.removeprefix("spec.").upper()) for field in build.spec.sources()}
    job = resolve_job(planned_request(build, settings), facts, Resolved(key=_KEY, checkpoint_key=_KEY), inputs)
    return Plan(
        name=build.metadata.name,
        stages=plan_stages(job),
        manifests=planned_manifests(build, settings, job.resolved.estimates),
        warnings=warnings,
        work=work_of(build.metadata.name, job),
    )


def plan_text(plan: Plan) -> str:
    if plan.failure:
        return f"{plan.name}: would fail in prepare ({plan.failure.reason})\n  {plan.failure.text()}"
    lines = [f"{plan.name}:"]
    for stage in plan.stages:
        lines += [f"  {stage.name}, on {stage.ranks} rank{'s' * (stage.ranks > 1)}:", f"    {shlex.join(stage.argv)}"]
    objects = ", ".join(f"{manifest['kind']} {manifest['metadata']['name']}" for manifest in plan.manifests)
    lines.append(f"  On a cluster: {objects}. -o json shows them whole.")
    lines += [f"  Warning: {warning}" for warning in plan.warnings]
    return "\n".join(lines)
