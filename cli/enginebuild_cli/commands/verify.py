from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, reading
from enginebuild_cli.options import Format, FormatOption


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An artifact's folder.")],
    loadable: Annotated[
        bool, typer.Option("--loadable", help="Also check that this machine's GPUs and libraries can load an engine.")
    ] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Hash an artifact's files and compare them with its manifest."""
    from enginebuild_api.resources.spec import Output
    from enginebuild_builder.engine.loadable import machine_problems
    from enginebuild_builder.system.verify import NoManifestError, find_problems, read_manifest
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
    verdict = "does not match its manifest" if problems else "cannot be loaded on this machine"
    if manifest and loadable:
        problems += machine_problems(manifest)
    if output is Format.JSON:
        print_json({"ok": not problems, "problems": problems})
    elif manifest and not problems:
        otherwise = "passed by another release's checks" if manifest.validation.result == "Passed" else "unvalidated"
        validated = "validated" if manifest.validated else otherwise
        print(f"OK: {len(manifest.files)} files match the manifest ({manifest.output}, {validated}, {manifest.digest})")
        if loadable:
            is_engine = manifest.output is Output.TENSORRT_ENGINE
            print("The GPUs and libraries here fit it." if is_engine else "A checkpoint is tied to no GPU or library.")
    else:
        print(printable("\n  ".join([f"{folder} {verdict}:", *problems])))
    raise typer.Exit(1 if problems else 0)
