from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, require_extra
from enginebuild_cli.kubectl import Kubectl, is_name
from enginebuild_cli.options import ContextOption, Format, FormatOption, KubeconfigOption, NamespaceOption


def pull(
    source: Annotated[
        str, typer.Argument(metavar="NAME|URI", help="A build on the cluster, or the URI of a published artifact.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An empty folder, or one of an earlier pull.")],
    digest: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Refuse any artifact but the one with this status.artifact.digest."),
    ] = None,
    plain_http: Annotated[bool, typer.Option("--plain-http", help="Speak to an OCI registry without TLS.")] = False,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Fetch a build's last good artifact, or a published one, checking each file against its manifest."""
    from enginebuild_api.errors import BuildError, Reason
    from enginebuild_builder.transport.pull import pull as fetch
    from enginebuild_builder.transport.remote import open_remote
    from enginebuild_cli.cluster_builds import read_cluster_build
    from enginebuild_cli.display import print_result, progress_display

    if source.startswith("s3://"):
        require_extra("s3", "boto3")
    copy = None
    try:
        with ExitStack() as stack:
            if is_name(source):
                # It needs the operator's package, which the builder images lack.
                from enginebuild_cli.by_name.artifact import last_good, open_artifact

                kubectl = Kubectl(kubeconfig, context, namespace)
                build = read_cluster_build(kubectl.build(source))
                opening = open_artifact(kubectl, build, last_good(build), plain_http=plain_http, whole=True)
                copy = stack.enter_context(opening)
            remote = copy.remote if copy else open_remote(source, plain_http=plain_http)
            manifest = fetch(remote, folder, stack.enter_context(progress_display()), digest)
        answer = {"ok": True, "problems": [], "digest": manifest.digest}
        text = f"Pulled {len(manifest.files)} files into {folder} ({manifest.digest})"
    except (BuildError, OSError, NegativeVerdictError) as error:
        problem = str(error)
        if copy and isinstance(error, BuildError) and error.reason is Reason.SOURCE_CORRUPT:
            problem = f"{copy.where}: {error.message}"
        answer, text = {"ok": False, "problems": [problem]}, f"Pull failed: {problem}"
    except ValueError as error:
        raise UnreadableInputError(f"{error}, or a build's name") from None
    print_result(output, answer, text)
    raise typer.Exit(0 if answer["ok"] else 1)
