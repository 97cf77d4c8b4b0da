import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from enginebuild_cli.cluster_options import ContextOption, KubeconfigOption, parse_duration
from enginebuild_cli.errors import UnreadableInputError, reading, require_extra
from enginebuild_cli.kubectl import BUILDS, Kubectl
from enginebuild_cli.options import Format, FormatOption, WorkspaceOption

if TYPE_CHECKING:
    from enginebuild_builder.cache import Cache, Entry

app = typer.Typer(help="List and prune what a workspace holds.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def ls(
    workspace: WorkspaceOption,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """List the entries, the least recently used first."""
    from enginebuild_cli.display import size_text

    with reading(workspace):
        entries = _open(workspace, kubeconfig, context).entries()
    size = sum(entry.size_bytes for entry in entries)
    _print(entries, output, {"sizeBytes": size}, f"{len(entries)} entries, {size_text(size)}")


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
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Remove old entries. What a running build uses, or an EngineBuild points to, always stays."""
    from enginebuild_cli.display import size_text

    if older_than is None and max_size is None:
        raise UnreadableInputError("say what to remove: pass --older-than, --max-size or both")
    age = None if older_than is None else timedelta(seconds=parse_duration(older_than, "--older-than"))
    most = None if max_size is None else _parse_size(max_size)
    with reading(workspace):
        removed, left = _open(workspace, kubeconfig, context).prune(age, most, dry_run=dry_run)
    freed = sum(entry.size_bytes for entry in removed)
    verb = "Would remove" if dry_run else "Removed"
    summary = f"{verb} {len(removed)} entries, {size_text(freed)}, leaving {size_text(left)}."
    if most is not None and left > most:
        summary += " That is above --max-size, but all of it is needed."
    _print(removed, output, {"dryRun": dry_run, "freedBytes": freed, "sizeBytes": left}, summary)


def _open(workspace: Path, kubeconfig: str | None, context: str | None) -> "Cache":
    require_extra("builder", "filelock")

    from enginebuild_builder.cache import Cache, cluster_namespace
    from enginebuild_cli.cluster_builds import read_cluster_build

    if not workspace.is_dir():
        raise UnreadableInputError(f"--workspace {workspace}: not a folder")
    listed_at, items = datetime.now(UTC), []
    if namespace := cluster_namespace(workspace):
        items = Kubectl(kubeconfig, context, namespace).get(BUILDS)["items"]
    return Cache(workspace, {build.metadata.name: build.status for build in map(read_cluster_build, items)}, listed_at)


def _parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kKMGTP])(i?))?B?", text)):
        raise UnreadableInputError(f"--max-size {text}: write it as 500G or 2Ti")
    power = "KMGTP".index(match[2].upper()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _print(entries: "list[Entry]", output: Format, totals: dict[str, object], summary: str) -> None:
    from enginebuild_cli.display import print_json, size_text, table_text

    if output is Format.JSON:
        print_json({"entries": [entry.dump() for entry in entries], **totals})
        return
    rows = [
        (
            entry.path,
            size_text(entry.size_bytes),
            f"{entry.last_used:%Y-%m-%d %H:%M}",
            entry.model or "",
            entry.needed_by or "",
        )
        for entry in entries
    ]
    if rows:
        print(table_text([("PATH", "SIZE", "LAST USED (UTC)", "MODEL", "NEEDED BY"), *rows]))
    print(summary)
