from typing import Annotated

import typer

from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, Kubectl
from enginebuild_cli.options import (
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    NameArgument,
    NamespaceOption,
    OptionalNameArgument,
    parse_duration,
)


def status(
    name: OptionalNameArgument = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show its progress until it ends.")] = False,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Show a build on the cluster, or list them all. Exits with 1 if the named build has failed."""
    from enginebuild_cli.cluster_builds import list_builds, read_cluster_build
    from enginebuild_cli.display import print_json
    from enginebuild_cli.watching import builds_table, follow, print_build

    kubectl = Kubectl(kubeconfig, context, namespace)
    if name:
        build = follow(kubectl, name, None) if watch else read_cluster_build(kubectl.build(name))
        print_build(build, output)
        raise typer.Exit(int(build.failed))
    if watch:
        raise UnreadableInputError("--watch follows one build: give its name")
    if output is Format.JSON:
        print_json(kubectl.get(BUILDS))
    else:
        print(builds_table(list_builds(kubectl)))


def wait(
    name: NameArgument,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 90s or 1h30m. Unset, no limit.")] = None,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Wait until a build is Ready. Exits with 1 at once if it fails, is suspended or is deleted."""
    from enginebuild_cli.watching import follow, print_build

    build = follow(Kubectl(kubeconfig, context, namespace), name, parse_duration(timeout) if timeout else None)
    print_build(build, output)
    if not build.settled:
        raise NegativeVerdictError(f"{name} is not Ready after {timeout}")
    raise typer.Exit(0 if build.succeeded else 1)
