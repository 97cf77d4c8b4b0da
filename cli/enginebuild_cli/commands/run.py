import typer

from enginebuild_cli.errors import require_extra
from enginebuild_cli.options import FileOption, Format, FormatOption, VolumeOption, WorkspaceOption, parse_volumes


def run(
    filename: FileOption, workspace: WorkspaceOption, volume: VolumeOption = None, output: FormatOption = Format.TEXT
) -> None:
    """Build and validate on this machine, with no cluster."""
    from enginebuild_api.conditions import SUCCEEDED
    from enginebuild_cli.display import print_json, progress_display, status_text
    from enginebuild_cli.documents import read_builds

    builds, volumes = read_builds(filename), parse_volumes(volume)
    require_extra("local", "filelock", "mpi4py", "numpy", "torch", "transformers")

    from enginebuild_builder.local import run_locally
    from enginebuild_builder.signals import exit_on_sigterm

    exit_on_sigterm()
    finished = []
    for build in builds:
        with progress_display() as show:
            finished.append(run_locally(build, workspace, volumes, show))
        if output is Format.TEXT:
            print(status_text(finished[-1]), flush=True)
    if output is Format.JSON:
        items = [build.dump() for build in finished]
        print_json(items[0] if len(items) == 1 else {"apiVersion": "v1", "kind": "List", "items": items})
    raise typer.Exit(0 if all(build.status.attempts[-1].reason in SUCCEEDED for build in finished) else 1)
