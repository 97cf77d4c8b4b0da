from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An artifact's folder, or runs/RUNID of a workspace.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it, or - for standard output.")] = Path(
        "report.html"
    ),
) -> None:
    """Write one self-contained HTML page about a build, also a failed one."""
    from enginebuild_cli.page.sections import build_page
    from enginebuild_cli.page.subject import read_subject

    subject = read_subject(folder)
    page = build_page(subject).encode()
    if str(out) == "-":
        typer.echo(page, nl=False)
        return
    if not subject.run_id and out.resolve().is_relative_to(folder.resolve()):
        raise UnreadableInputError(
            f"--out: {out} is in the artifact, which would no longer verify. Write it elsewhere."
        )
    try:
        out.write_bytes(page)
    except OSError as error:
        raise UnreadableInputError(f"--out: cannot write {out}: {error.strerror}") from None
    print(f"Wrote {out}")
