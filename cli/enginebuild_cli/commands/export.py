import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import ContextOption, KubeconfigOption, NamespaceOption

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


@app.callback()
def _pass_on_options(ctx: typer.Context) -> None:
    # Those of the cluster may come before `export`.
    ctx.default_map = {ctx.invoked_subcommand or "": ctx.default_map or {}}


@app.command()
def deployment(
    source: Annotated[
        str,
        typer.Argument(
            metavar="NAME|ARTIFACT", help="A build on the cluster, or an artifact's folder, its manifest.json, or -."
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Of the objects. Unset, the build's.")
    ] = None,
    uri: Annotated[
        str | None, typer.Option("--uri", metavar="URI", help="Where the pod finds it. Unset, status.artifact.uri.")
    ] = None,
    server: Annotated[ServerKind, typer.Option(help="What serves it.")] = ServerKind.TRTLLM_SERVE,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="The server's. Unset, one that loads the artifact.")
    ] = None,
    pull_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="The CPU builder image, to pull from s3:// or oci://.")
    ] = None,
    secret: Annotated[str | None, typer.Option(metavar="NAME", help="The Secret to pull the artifact with.")] = None,
    service_account: Annotated[str | None, typer.Option(metavar="NAME", help="For workload identity.")] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Pull from an OCI registry without TLS.")] = False,
    image_volume: Annotated[
        bool | None,
        typer.Option(
            "--image-volume/--no-image-volume",
            help="Mount an OCI image, in place of pulling its files. Unset, if the build has status.artifact.image.",
        ),
    ] = None,
    node_selector: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="In place of the GPU's label. May be repeated.")
    ] = None,
    tensor: _Tensor = None,
    pipeline: _Pipeline = None,
    streaming: _Streaming = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Print a Deployment and a Service for trtllm-serve or Triton."""
    from enginebuild_cli.by_name import build_unless_path
    from enginebuild_cli.display import warn
    from enginebuild_cli.serving.model import as_asked, model_of, read_model
    from enginebuild_cli.serving.objects import objects_yaml, serving_objects
    from enginebuild_cli.serving.placement import Placement, check_uri
    from enginebuild_cli.serving.triton import triton
    from enginebuild_cli.serving.trtllm_serve import trtllm_serve

    flags = {
        "name": name,
        "uri": uri,
        "pull_image": pull_image,
        "secret": secret,
        "service_account": service_account,
        "plain_http": plain_http or None,
        "image_volume": image_volume,
        "node_selector": _labels(node_selector or []),
        "namespace": namespace,
    }
    given: dict[str, Any] = {field: value for field, value in flags.items() if value is not None}
    kubectl, known_uri = Kubectl(kubeconfig, context, namespace), None
    if build := build_unless_path(kubectl, source):
        from enginebuild_cli.by_name.artifact import last_good, open_artifact
        from enginebuild_cli.by_name.placement import placement_of

        artifact = last_good(build)
        placement, known_uri = placement_of(build, artifact, given), artifact.uri
        with open_artifact(kubectl, build, artifact, plain_http=plain_http) as copy:
            model = model_of(as_asked(copy.manifest, build.status.resolved), copy.read, tensor, pipeline)
    elif name is None or uri is None:
        raise UnreadableInputError(
            f"--name and --uri: {source} is taken as a path, which needs both. For a build, write eb/NAME."
        )
    else:
        placement, model = Placement(**given), read_model(Path(source), tensor, pipeline)
    if server is ServerKind.TRITON:
        started = triton(model, placement.path, image, streaming=streaming)
    else:
        started = trtllm_serve(model, placement.path, image)
    objects = serving_objects(model, started, placement)
    for warning in model.warnings() + (check_uri(placement, model.manifest) if placement.uri != known_uri else []):
        warn(warning)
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
    from enginebuild_cli.display import printable, warn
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
    for warning in model.warnings():
        warn(warning)
    steps = [] if model.is_engine else [["cp", "-Rn", f"{LLM_API_REPOSITORY}/.", str(out.resolve())]]
    steps.append(triton_command(model, str(out.resolve())))
    print(printable("\n  ".join([f"Wrote {out}. In Triton's image, run:", *map(shlex.join, steps)])))


def _labels(values: list[str]) -> dict[str, str]:
    for value in values:
        if value.find("=") < 1:
            raise UnreadableInputError(f"--node-selector {value}: write it as KEY=VALUE")
    return dict(value.split("=", 1) for value in values)
