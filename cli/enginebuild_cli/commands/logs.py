from pathlib import Path
from typing import Annotated

import typer

from enginebuild_api.errors import STAGE_REASONS
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import ContextOption, KubeconfigOption, NamespaceOption, OptionalNameArgument


def logs(
    name: OptionalNameArgument = None,
    stage: Annotated[
        str | None,
        typer.Option(
            "--stage",
            metavar="STAGE",
            help=f"Only one of {', '.join(STAGE_REASONS)}.",
            autocompletion=lambda: list(STAGE_REASONS),
        ),
    ] = None,
    rank: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this MPI rank.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="Unset, the latest attempt.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the attempt ends.")] = False,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read runs/RUNID of a workspace, and not the cluster.")
    ] = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Print a build's logs, by stage and rank."""
    from enginebuild_cli.build_logs import folder_lines, pod_lines, shown

    if stage and stage not in STAGE_REASONS:
        raise UnreadableInputError(f"--stage {stage}: the stages are {', '.join(STAGE_REASONS)}")
    if folder:
        lines = folder_lines(folder)
    elif name:
        lines = pod_lines(Kubectl(kubeconfig, context, namespace), name, attempt, follow)
    else:
        raise UnreadableInputError("give a build's name, or --folder")
    for line_stage, line in lines:
        if stage in (None, line_stage):
            for text in shown(line, rank):
                print(text, flush=follow)
