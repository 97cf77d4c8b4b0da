from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, require_extra
from enginebuild_cli.options import FileOption, Format, FormatOption, VolumeOption, WorkspaceOption, parse_volumes


def validate(
    filename: FileOption,
    artifact: Annotated[Path, typer.Option(metavar="DIR", help="The artifact's folder. It is only read.")],
    workspace: WorkspaceOption,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Run a build's checks on an artifact as it now is, whatever its digests."""
    from enginebuild_cli.display import check_text, print_result, progress_display
    from enginebuild_cli.documents import read_builds

    builds, volumes = read_builds(filename), parse_volumes(volume)
    if len(builds) > 1:
        raise UnreadableInputError(f"-f: there are {len(builds)} builds. Give only the one that made the artifact.")
    if not artifact.is_dir():
        raise UnreadableInputError(f"--artifact: {artifact} is not a folder")
    if workspace.resolve().is_relative_to(artifact.resolve()):
        raise UnreadableInputError(f"--workspace: {workspace} is inside the artifact. Choose another folder.")
    require_extra("local", "filelock", "mpi4py", "numpy", "torch", "transformers")

    from enginebuild_builder.pipeline.failures import StageError
    from enginebuild_builder.pipeline.local import local_request, validate_folder
    from enginebuild_builder.system.process import exit_on_sigterm

    exit_on_sigterm()
    try:
        with progress_display() as show:
            result, warnings = validate_folder(local_request(builds[0].spec, workspace, volumes), artifact, show)
    except StageError as error:
        raise UnreadableInputError(f"{error.failure.reason}: {error.failure.text()}") from None
    ok = result.result == "Passed"
    data = {"ok": ok, "runtime": result.runtime, "checks": [check.dump() for check in result.checks]}
    lines = [f"{artifact}: {result.result}, on the {result.runtime} runtime", *map(check_text, result.checks)]
    print_result(output, data, "\n  ".join([*lines, *(f"Warning: {warning}" for warning in warnings)]))
    raise typer.Exit(0 if ok else 1)
