"""Runs the builds of one document in turn, and gives a set the status that the operator would."""

from collections.abc import Callable
from datetime import UTC, datetime

from enginebuild_api.resources.build import EngineBuild
from enginebuild_api.resources.sets import EngineBuildSet
from enginebuild_api.resources.sets.summary import PENDING, ended_in, is_stopped, summarize
from enginebuild_api.resources.status import ready_of
from enginebuild_cli.display import printable
from enginebuild_cli.documents import Group


def run_group(group: Group, run: Callable[[EngineBuild], EngineBuild]) -> list[EngineBuild | EngineBuildSet]:
    """The builds that ran, and then their set."""
    build_set = group.build_set
    states = {build.metadata.name: PENDING for build in group.builds}
    finished: list[EngineBuild | EngineBuildSet] = []
    for build in group.builds:
        if build_set and is_stopped(build_set, states):
            break
        finished.append(run(build))
        if ready := ready_of(finished[-1].status.conditions):
            states[build.metadata.name] = ended_in(ready.status, ready.reason, ready.message)
    if build_set:
        finished.append(build_set.replace(status=summarize(build_set, states, datetime.now(UTC))))
    return finished


def set_text(build_set: EngineBuildSet) -> str:
    status = build_set.status
    lines = [f"EngineBuildSet {build_set.metadata.name}: {status.succeeded} of {status.total} succeeded"]
    lines += [f"  Failed: {failure.name} ({failure.reason})" for failure in status.failures]
    if status.pending:
        lines.append(f"  Not started, because of spec.stopOnFailure: {status.pending}")
    return printable("\n".join(lines))
