"""What `report NAME` is about: the attempt of a build that has failed, and otherwise its artifact."""

from dataclasses import replace

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import Failure
from enginebuild_api.protocol.workspace import RUNS
from enginebuild_api.resources.results import Metrics, Resolved
from enginebuild_cli.by_name.artifact import last_good, open_artifact
from enginebuild_cli.by_name.workspace import open_workspace
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.display import warn
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.page.subject import Subject, of_attempt, of_manifest


def subject_of(kubectl: Kubectl, build: ClusterBuild) -> Subject:
    if build.failed:
        return _of_failure(kubectl, build)
    with open_artifact(kubectl, build, last_good(build)) as copy:
        return of_manifest(copy.manifest)


def _of_failure(kubectl: Kubectl, build: ClusterBuild) -> Subject:
    """The cause may be that no pod can start or write, so the status alone has to do where the files cannot be read."""
    status, ready = build.status, build.ready
    assert ready
    diagnosis = status.diagnosis.dump() if status.diagnosis else {}
    message = ready.message.partition(" Evidence: ")[0].removesuffix(f" {diagnosis.get('remedy')}")
    failure = Failure.model_validate(diagnosis | {"reason": Reason(ready.reason), "message": message})
    resolved, metrics = status.resolved or Resolved(), status.metrics or Metrics()
    known = Subject(resolved, metrics, status.warnings, status.validation, None, {}, "Failed", failure)
    attempt = status.attempts[-1] if status.attempts else None
    if not (attempt and attempt.job and attempt.inputs and attempt.generation in (None, ready.observed_generation)):
        return known
    folder = f"{RUNS}/{attempt.run_id}"
    try:
        with open_workspace(kubectl, build, attempt.inputs.workspace_claim) as workspace:
            found = of_attempt(folder, lambda name: workspace.read(f"{folder}/{name}"), workspace.read)
    except UnreadableInputError as error:
        warn(warning := f"the page has only what the status says: {error}")
        return replace(known, run_id=attempt.run_id, warnings=[*known.warnings, warning])
    # A pod that was killed has left the report of the one before it.
    return found if found.failure else replace(found, outcome="Failed", failure=failure)
