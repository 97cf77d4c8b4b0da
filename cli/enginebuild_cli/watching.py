"""How `status` and `wait` show a cluster's builds and sets."""

from enginebuild_api.resources.results import Progress
from enginebuild_cli.cluster_builds import ClusterBuild, ClusterSet, changes, list_members
from enginebuild_cli.display import print_result, progress_display, progress_text, status_text, table_text
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import Format

_MAX_DETAIL = 80


def follow(kubectl: Kubectl, name: str, seconds: float | None) -> ClusterBuild | ClusterSet:
    """Shows the progress, and returns the build or set once it has settled or the time is up."""
    with progress_display() as show:
        for build in changes(kubectl, name, seconds):
            if build.settled:
                break
            show(_progress(build))
    return build


def print_status(kubectl: Kubectl, found: ClusterBuild | ClusterSet, output: Format) -> None:
    if not found.ready:
        text = f"{found.metadata.name}: {_progress(found).message}"
    elif isinstance(found, ClusterBuild):
        text = status_text(found)
    else:
        state = {"True": "Ready", "False": "Not ready", "Unknown": "Working"}[found.ready.status]
        text = f"{found.metadata.name}: {state} ({found.ready.reason})\n  {found.ready.message}"
        if output is Format.TEXT and (members := list_members(kubectl, found.metadata.name)):
            text += f"\n\n{builds_table(members)}"
    print_result(output, found.body, text)


def builds_table(builds: list[ClusterBuild]) -> str:
    rows = [("NAME", "READY", "REASON", "DETAIL")]
    for build in builds:
        ready, progress = build.ready, _progress(build)
        detail = " ".join((progress_text(progress) if ready and build.status.progress else progress.message).split())
        detail = detail if len(detail) <= _MAX_DETAIL else detail[: _MAX_DETAIL - 3] + "..."
        rows.append((build.metadata.name, *((ready.status, ready.reason) if ready else ("Unknown", "-")), detail))
    return table_text(rows) if builds else "This namespace has no builds."


def _progress(found: ClusterBuild | ClusterSet) -> Progress:
    build = found if isinstance(found, ClusterBuild) else None
    if build and not build.ready and build.refresh_pending:
        seen = build.status.refresh and build.status.refresh.seen and build.status.refresh.message
        return Progress(stage="refresh", message=seen or "Looking at the sources.")
    if not found.ready:
        unseen = "the retry" if build and build.retry_pending else f"generation {found.metadata.generation}"
        return Progress(stage="pending", message=f"The operator has not yet seen {unseen}.")
    running = build.status.progress if build else None
    return running or Progress(stage=found.ready.reason.lower(), message=found.ready.message)
