from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import ContextOption, KubeconfigOption, NamespaceOption


def report(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME|DIR", help="A build on the cluster, an artifact's folder, or runs/RUNID of a workspace."
        ),
    ] = None,
    *,
    filename: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Builds to compare, from `run -o json` or kubectl."),
    ] = None,
    set_name: Annotated[
        str | None, typer.Option("--set", metavar="NAME", help="Compare the members of this set on the cluster.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it, or - for standard output.")] = Path(
        "report.html"
    ),
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Write one self-contained HTML page about a build, also a failed one, or one that compares a set's members."""
    from enginebuild_cli.by_name import build_unless_path
    from enginebuild_cli.page.comparison import builds_in, comparison_page, members_of
    from enginebuild_cli.page.sections import build_page
    from enginebuild_cli.page.subject import read_subject

    if sum(map(bool, (source, filename, set_name))) != 1:
        raise UnreadableInputError("give exactly one of NAME, DIR, -f FILE and --set NAME")
    kubectl = Kubectl(kubeconfig, context, namespace)
    if source and (build := build_unless_path(kubectl, source)):
        from enginebuild_cli.by_name.subject import subject_of

        page = build_page(subject_of(kubectl, build))
    elif source:
        subject = read_subject(folder := Path(source))
        if str(out) != "-" and not subject.run_id and out.resolve().is_relative_to(folder.resolve()):
            raise UnreadableInputError(
                f"--out: {out} is in the artifact, which would no longer verify. Write it elsewhere."
            )
        page = build_page(subject)
    elif set_name:
        page = comparison_page(members_of(kubectl, set_name))
    else:
        page = comparison_page(builds_in(filename or []))
    if str(out) == "-":
        typer.echo(page.encode(), nl=False)
        return
    try:
        out.write_bytes(page.encode())
    except OSError as error:
        raise UnreadableInputError(f"--out: cannot write {out}: {error.strerror}") from None
    print(f"Wrote {out}")
