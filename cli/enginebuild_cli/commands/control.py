from datetime import UTC, datetime
from typing import Annotated

import typer

from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.kubectl import Kubectl
from enginebuild_cli.options import ContextOption, KubeconfigOption, NameArgument, NamespaceOption


def retry(
    name: NameArgument,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Start a fresh attempt of a failed build. Finished stages are not repeated."""
    from enginebuild_api.resources.build import RETRY_ANNOTATION
    from enginebuild_cli.cluster_builds import read_cluster_build

    kubectl = Kubectl(kubeconfig, context, namespace)
    build = read_cluster_build(kubectl.build(name))
    if not build.failed:
        state = build.ready.reason if build.ready else "waiting for the operator"
        raise NegativeVerdictError(f"only a failed build can be retried, and {name} is {state}")
    kubectl.patch(name, {"metadata": {"annotations": {RETRY_ANNOTATION: datetime.now(UTC).isoformat()}}})
    print(f"{build.metadata.name} will be retried")


def refresh(
    name: NameArgument,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Look at a build's sources now, and build them if they have changed. `wait` then waits for that."""
    from enginebuild_api.resources.build import REFRESH_ANNOTATION

    kubectl = Kubectl(kubeconfig, context, namespace)
    spec = kubectl.build(name)["spec"]
    if spec.get("suspend"):
        raise NegativeVerdictError(f"{name} is suspended. Run `enginebuild resume {name}` first")
    if spec.get("refresh", {}).get("pin"):
        raise NegativeVerdictError(f"{name} is pinned to an artifact. Run `enginebuild rollback {name} --undo` first")
    body = kubectl.patch(name, {"metadata": {"annotations": {REFRESH_ANNOTATION: datetime.now(UTC).isoformat()}}})
    print(f"the sources of {body['metadata']['name']} will be looked at")


def rollback(
    name: NameArgument,
    digest: Annotated[
        str | None, typer.Argument(help="The start of a digest in its history. Unset, the one before the present.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove the pin, and follow the sources again.")] = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Go back to an earlier artifact and stay there, by setting spec.refresh.pin."""
    from enginebuild_cli.cluster_builds import read_cluster_build
    from enginebuild_cli.history import earlier_artifact

    if undo and digest:
        raise UnreadableInputError("--undo takes no digest")
    kubectl = Kubectl(kubeconfig, context, namespace)
    pin = None if undo else earlier_artifact(read_cluster_build(kubectl.build(name)), digest).digest
    body = kubectl.patch(name, {"spec": {"refresh": {"pin": pin}}})
    print(f"{body['metadata']['name']} {f'is pinned to {pin}' if pin else 'follows its sources again'}")


def suspend(
    name: NameArgument,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Stop a build's pods, and start no others until it is resumed."""
    body = Kubectl(kubeconfig, context, namespace).patch(name, {"spec": {"suspend": True}})
    print(f"{body['metadata']['name']} suspended")


def resume(
    name: NameArgument,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Go on with a suspended build, from its last finished stage."""
    body = Kubectl(kubeconfig, context, namespace).patch(name, {"spec": {"suspend": False}})
    print(f"{body['metadata']['name']} resumed")
