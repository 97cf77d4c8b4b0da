"""Options that several commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, SETS, Kubectl

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}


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


def _names(ctx: typer.Context, incomplete: str, resource: str) -> list[str]:
    given = ctx.find_root().params | {name: value for name, value in ctx.params.items() if value}
    try:
        items = Kubectl(given.get("kubeconfig"), given.get("context"), given.get("namespace")).get(resource)["items"]
    except UnreadableInputError:
        return []
    return [name for item in items if (name := item["metadata"]["name"]).startswith(incomplete)]


def _build_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, BUILDS)


def _build_and_set_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, BUILDS) + _names(ctx, incomplete, SETS)


_NAME = typer.Argument(metavar="NAME", help="An EngineBuild on the cluster.", autocompletion=_build_names)
NameArgument = Annotated[str, _NAME]
OptionalNameArgument = Annotated[str | None, _NAME]
_BUILD_OR_SET = typer.Argument(
    metavar="NAME",
    help="A build or a set on the cluster. ebs/NAME is always the set.",
    autocompletion=_build_and_set_names,
)
BuildOrSetArgument = Annotated[str, _BUILD_OR_SET]
OptionalBuildOrSetArgument = Annotated[str | None, _BUILD_OR_SET]
KubeconfigOption = Annotated[str | None, typer.Option("--kubeconfig", metavar="FILE", help="As for kubectl.")]
ContextOption = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig's context.")]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Unset, that of the context.")
]


def parse_duration(text: str, option: str = "--timeout") -> float:
    """In seconds."""
    if not re.fullmatch(r"\d{1,6}|(?:\d{1,6}(?:\.\d+)?[dhms]){1,4}", text):
        raise UnreadableInputError(f"{option} {text}: write it as 90s, 1h30m or 7d")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([\d.]+)([dhms]?)", text))
