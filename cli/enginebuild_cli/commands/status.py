from typing import Annotated

import typer

from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.kubectl import BUILDS, Kubectl
from enginebuild_cli.options import (
    BuildOrSetArgument,
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    NamespaceOption,
    OptionalBuildOrSetArgument,
    parse_duration,
)


def status(
    name: OptionalBuildOrSetArgument = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show its progress until it ends.")] = False,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Show a build or a set on the cluster, or list all builds. Exits with 1 if the named one has failed."""
    from enginebuild_cli.cluster_builds import list_builds, read_build_or_set
    from enginebuild_cli.display import print_json
    from enginebuild_cli.watching import builds_table, follow, print_status

    kubectl = Kubectl(kubeconfig, context, namespace)
    if name:
        found = follow(kubectl, name, None) if watch else read_build_or_set(kubectl.build_or_set(name))
        print_status(kubectl, found, output)
        raise typer.Exit(int(found.failed))
    if watch:
        raise UnreadableInputError("--watch follows one build or set: give its name")
    if output is Format.JSON:
        print_json(kubectl.get(BUILDS))
    else:
        print(builds_table(list_builds(kubectl)))


def wait(
    name: BuildOrSetArgument,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 90s or 1h30m. Unset, no limit.")] = None,
    output: FormatOption = Format.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Wait until a build or a set is Ready. Exits with 1 at once if it fails, is suspended or is deleted."""
    from enginebuild_cli.cluster_builds import ClusterBuild
    from enginebuild_cli.watching import follow, print_status

    kubectl = Kubectl(kubeconfig, context, namespace)
    found = follow(kubectl, name, parse_duration(timeout) if timeout else None)
    print_status(kubectl, found, output)
    if not found.settled:
        raise NegativeVerdictError(f"{name} is not Ready after {timeout}")
    look_up = found.status.refresh if isinstance(found, ClusterBuild) else None
    if look_up and look_up.requested and look_up.result == "Failed":
        raise NegativeVerdictError(f"the refresh of {name} failed: {look_up.message}")
    raise typer.Exit(0 if found.succeeded else 1)
