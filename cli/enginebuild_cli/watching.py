"""How `status` and `wait` show a cluster's builds."""

from enginebuild_api.resources.results import Progress
from enginebuild_cli.cluster_builds import ClusterBuild, changes
from enginebuild_cli.display import print_result, progress_display, progress_text, status_text, table_text
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import Format

_MAX_DETAIL = 80


def follow(kubectl: Kubectl, name: str, seconds: float | None) -> ClusterBuild:
    """Shows the progress, and returns the build once it has settled or the time is up."""
    with progress_display() as show:
        for build in changes(kubectl, name, seconds):
            if build.settled:
                break
            show(_progress(build))
    return build


def print_build(build: ClusterBuild, output: Format) -> None:
    text = status_text(build) if build.ready else f"{build.metadata.name}: {_progress(build).message}"
    print_result(output, build.body, text)


def builds_table(builds: list[ClusterBuild]) -> str:
    rows = [("NAME", "READY", "REASON", "DETAIL")]
    for build in builds:
        ready, progress = build.ready, _progress(build)
        detail = " ".join((progress_text(progress) if ready and build.status.progress else progress.message).split())
        detail = detail if len(detail) <= _MAX_DETAIL else detail[: _MAX_DETAIL - 3] + "..."
        rows.append((build.metadata.name, *((ready.status, ready.reason) if ready else ("Unknown", "-")), detail))
    return table_text(rows) if builds else "This namespace has no builds."


def _progress(build: ClusterBuild) -> Progress:
    if not build.ready and build.refresh_pending:
        found = build.status.refresh and build.status.refresh.seen and build.status.refresh.message
        return Progress(stage="refresh", message=found or "Looking at the sources.")
    if not build.ready:
        unseen = "the retry" if build.retry_pending else f"generation {build.metadata.generation}"
        return Progress(stage="pending", message=f"The operator has not yet seen {unseen}.")
    return build.status.progress or Progress(stage=build.ready.reason.lower(), message=build.ready.message)
