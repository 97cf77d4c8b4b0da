"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FileOption = Annotated[
    list[str],
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="Manifests: a file, a folder, or - for standard input. May be repeated.",
    ),
]
FormatOption = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output holds only the JSON.")]
WorkspaceOption = Annotated[Path, typer.Option(metavar="DIR", help="Where downloads, logs and artifacts are kept.")]
VolumeOption = Annotated[
    list[str] | None,
    typer.Option("--volume", metavar="CLAIM=DIR", help="The folder that stands for a volume claim. May be repeated."),
]
ModelConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The model's config.json, so that the source is not contacted.")
]


def parse_volumes(values: list[str] | None) -> dict[str, Path]:
    volumes = {}
    for value in values or ():
        claim, _, folder = value.partition("=")
        if not claim or not folder:
            raise UnreadableInputError(f"--volume {value}: write it as CLAIM=DIR, such as models=/data/models")
        volumes[claim] = Path(folder).expanduser()
        if not volumes[claim].is_dir():
            raise UnreadableInputError(f"--volume {value}: {folder} is not a folder")
    return volumes
