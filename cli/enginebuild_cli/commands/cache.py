import re
from datetime import timedelta
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, reading, require_extra
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import (
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    WorkspaceOption,
    parse_duration,
)

app = typer.Typer(help="List and prune what a workspace holds.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def ls(
    workspace: WorkspaceOption,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """List the entries, the least recently used first."""
    require_extra("builder", "filelock")

    from enginebuild_cli.display import size_text
    from enginebuild_cli.workspace_cache import list_entries, print_entries

    with reading(workspace):
        entries = list_entries(workspace, Kubectl(kubeconfig, context))
    size = sum(entry.size_bytes for entry in entries)
    print_entries(entries, output, {"sizeBytes": size}, f"{len(entries)} entries, {size_text(size)}")


@app.command()
def prune(
    workspace: WorkspaceOption,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Remove what has not been used for this long, such as 30d.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Then remove the least recently used down to this, such as 2Ti.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    only_cluster: Annotated[
        bool,
        typer.Option(
            "--only-cluster",
            help="State that no unrecorded cluster or namespace uses the workspace, so that nothing is kept for one.",
        ),
    ] = False,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Remove old entries. What a running build uses, or an EngineBuild points to, always stays."""
    require_extra("builder", "filelock")

    from enginebuild_api.errors import BuildError
    from enginebuild_cli.display import size_text
    from enginebuild_cli.workspace_cache import open_cache, print_entries

    if older_than is None and max_size is None:
        raise UnreadableInputError("say what to remove: pass --older-than, --max-size or both")
    age = None if older_than is None else timedelta(seconds=parse_duration(older_than, "--older-than"))
    most = None if max_size is None else _parse_size(max_size)
    with reading(workspace):
        cache = open_cache(workspace, Kubectl(kubeconfig, context), keep_untraced=not only_cluster)
    try:
        removed, left = cache.prune(age, most, dry_run=dry_run)
    except (OSError, BuildError) as error:
        raise UnreadableInputError(f"--workspace {workspace}: cannot prune it: {error}") from None
    freed = sum(entry.size_bytes for entry in removed)
    verb = "Would remove" if dry_run else "Removed"
    summary = f"{verb} {len(removed)} entries, {size_text(freed)}, leaving {size_text(left)}."
    if most is not None and left > most:
        summary += " That is above --max-size, but all of it is needed."
    print_entries(removed, output, {"dryRun": dry_run, "freedBytes": freed, "sizeBytes": left}, summary)


def _parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kKMGTP])(i?))?B?", text)):
        raise UnreadableInputError(f"--max-size {text}: write it as 500G or 2Ti")
    power = "KMGTP".index(match[2].upper()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
