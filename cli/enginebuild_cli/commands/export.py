import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError

app = typer.Typer(help="Write what a server needs to load an artifact.", no_args_is_help=True, rich_markup_mode=None)


class ServerKind(StrEnum):
    TRTLLM_SERVE = "trtllm-serve"
    TRITON = "triton"


_Artifact = Annotated[Path, typer.Argument(metavar="ARTIFACT", help="An artifact's folder, its manifest.json, or -.")]
_Tensor = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="A checkpoint's TP. Unset, the build's ranks over --pipeline.")
]
_Pipeline = Annotated[int | None, typer.Option(min=1, metavar="N", help="A checkpoint's PP. Unset, 1.")]
_Streaming = Annotated[bool, typer.Option("--streaming", help="Make Triton's model decoupled, to stream tokens.")]


@app.command()
def deployment(
    artifact: _Artifact,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Of the objects.")],
    uri: Annotated[str, typer.Option("--uri", metavar="URI", help="The build's status.artifact.uri.")],
    server: Annotated[ServerKind, typer.Option(help="What serves it.")] = ServerKind.TRTLLM_SERVE,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="The server's. Unset, the one that fits the engine.")
    ] = None,
    pull_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="The CPU builder image, to pull from s3:// or oci://.")
    ] = None,
    secret: Annotated[str | None, typer.Option(metavar="NAME", help="The Secret to pull the artifact with.")] = None,
    service_account: Annotated[str | None, typer.Option(metavar="NAME", help="For workload identity.")] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Pull from an OCI registry without TLS.")] = False,
    node_selector: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="In place of the GPU's label. May be repeated.")
    ] = None,
    tensor: _Tensor = None,
    pipeline: _Pipeline = None,
    streaming: _Streaming = False,
) -> None:
    """Print a Deployment and a Service for trtllm-serve or Triton."""
    from enginebuild_cli.serving.model import read_model
    from enginebuild_cli.serving.objects import Placement, objects_yaml, serving_objects
    from enginebuild_cli.serving.triton import triton
    from enginebuild_cli.serving.trtllm_serve import trtllm_serve

    placement = Placement(name, uri, pull_image, secret, service_account, plain_http, _labels(node_selector or []))
    model = read_model(artifact, tensor, pipeline)
    if server is ServerKind.TRITON:
        started = triton(model, placement.path, image, streaming=streaming)
    else:
        started = trtllm_serve(model, placement.path, image)
    objects = serving_objects(model, started, placement)
    _warn(model.warnings())
    print(objects_yaml(objects), end="")


@app.command()
def triton_repository(
    artifact: _Artifact,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    artifact_path: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where Triton will find the artifact. Unset, where it is now.")
    ] = None,
    tensor: _Tensor = None,
    pipeline: _Pipeline = None,
    streaming: _Streaming = False,
) -> None:
    """Write a Triton model repository that points to the artifact."""
    from enginebuild_cli.display import printable
    from enginebuild_cli.serving.model import read_model
    from enginebuild_cli.serving.triton import LLM_API_REPOSITORY, repository, triton_command

    model = read_model(artifact, tensor, pipeline)
    if not (artifact_path or artifact.is_dir()):
        raise UnreadableInputError("--artifact-path: with a manifest alone, say where Triton will find the artifact")
    if artifact.is_dir() and out.resolve().is_relative_to(artifact.resolve()):
        raise UnreadableInputError(f"--out: {out} is in the artifact, which would no longer verify")
    files = repository(model, artifact_path or str(artifact.resolve()), streaming=streaming)
    try:
        if out.exists() and any(out.iterdir()):
            raise UnreadableInputError(f"--out: {out} is not empty. Name a new folder.")
        for name, text in files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_text(text)
    except OSError as error:
        raise UnreadableInputError(f"--out: cannot write {out}: {error.strerror}") from None
    _warn(model.warnings())
    steps = [] if model.is_engine else [["cp", "-Rn", f"{LLM_API_REPOSITORY}/.", str(out.resolve())]]
    steps.append(triton_command(model, str(out.resolve())))
    print(printable("\n  ".join([f"Wrote {out}. In Triton's image, run:", *map(shlex.join, steps)])))


def _labels(values: list[str]) -> dict[str, str]:
    for value in values:
        if value.find("=") < 1:
            raise UnreadableInputError(f"--node-selector {value}: write it as KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
