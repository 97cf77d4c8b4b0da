from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, require_extra
from enginebuild_cli.options import Format, FormatOption


def pull(
    uri: Annotated[str, typer.Argument(metavar="URI", help="A build's status.artifact.uri.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An empty folder, or one of an earlier pull.")],
    digest: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Refuse any artifact but the one with this status.artifact.digest."),
    ] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Speak to an OCI registry without TLS.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Fetch a published artifact, checking each file against its manifest."""
    from enginebuild_api.errors import BuildError
    from enginebuild_builder.transport.pull import open_remote
    from enginebuild_builder.transport.pull import pull as fetch
    from enginebuild_cli.display import print_result, progress_display

    if uri.startswith("s3://"):
        require_extra("s3", "boto3")
    try:
        with progress_display() as show:
            manifest = fetch(open_remote(uri, plain_http=plain_http), folder, show, digest)
        answer = {"ok": True, "problems": [], "digest": manifest.digest}
        text = f"Pulled {len(manifest.files)} files into {folder} ({manifest.digest})"
    except (BuildError, OSError) as error:
        answer, text = {"ok": False, "problems": [str(error)]}, f"Pull failed: {error}"
    except ValueError as error:
        raise UnreadableInputError(str(error)) from None
    print_result(output, answer, text)
    raise typer.Exit(0 if answer["ok"] else 1)
