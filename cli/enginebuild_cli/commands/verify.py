from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, reading
from enginebuild_cli.options import Format, FormatOption


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An artifact's folder.")],
    output: FormatOption = Format.TEXT,
) -> None:
    """Hash an artifact's files and compare them with its manifest."""
    from enginebuild_builder.verify import NoManifestError, find_problems, read_manifest
    from enginebuild_cli.display import print_json, printable

    if not folder.is_dir():
        raise UnreadableInputError(f"{folder} is not a folder")
    manifest = None
    try:
        with reading(folder):
            manifest = read_manifest(folder)
            problems = find_problems(folder, manifest)
    except NoManifestError as error:
        problems = [str(error)]
    if output is Format.JSON:
        print_json({"ok": not problems, "problems": problems})
    elif manifest and not problems:
        validated = "validated" if manifest.validation.result == "Passed" else "unvalidated"
        print(f"OK: {len(manifest.files)} files match the manifest ({manifest.output}, {validated}, {manifest.digest})")
    else:
        print(printable("\n  ".join([f"{folder} does not match its manifest:", *problems])))
    raise typer.Exit(1 if problems else 0)
