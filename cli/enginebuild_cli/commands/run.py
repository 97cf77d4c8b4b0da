import typer

from enginebuild_cli.errors import require_extra
from enginebuild_cli.options import FileOption, Format, FormatOption, VolumeOption, WorkspaceOption, parse_volumes


def run(
    filename: FileOption, workspace: WorkspaceOption, volume: VolumeOption = None, output: FormatOption = Format.TEXT
) -> None:
    """Build and validate on this machine, with no cluster."""
    from enginebuild_api.resources.build import EngineBuild
    from enginebuild_api.resources.sets import EngineBuildSet
    from enginebuild_api.resources.status import ready_of
    from enginebuild_cli.display import print_json, progress_display, status_text
    from enginebuild_cli.documents import read_groups
    from enginebuild_cli.running import run_group, set_text

    groups, volumes = read_groups(filename), parse_volumes(volume)
    require_extra("local", "filelock", "mpi4py", "numpy", "torch", "transformers")

    from enginebuild_builder.pipeline.local import run_locally
    from enginebuild_builder.system.process import exit_on_sigterm

    def run_one(build: EngineBuild) -> EngineBuild:
        with progress_display() as show:
            build = run_locally(build, workspace, volumes, show)
        if output is Format.TEXT:
            print(status_text(build), flush=True)
        return build

    exit_on_sigterm()
    finished = [resource for group in groups for resource in run_group(group, run_one)]
    if output is Format.JSON:
        items = [resource.dump() for resource in finished]
        print_json(items[0] if len(items) == 1 else {"apiVersion": "v1", "kind": "List", "items": items})
    elif sets := [resource for resource in finished if isinstance(resource, EngineBuildSet)]:
        print("\n".join(map(set_text, sets)))
    verdicts = [ready_of(resource.status.conditions) for resource in finished]
    raise typer.Exit(0 if all(ready and ready.status == "True" for ready in verdicts) else 1)
