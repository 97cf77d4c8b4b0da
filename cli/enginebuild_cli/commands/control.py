from datetime import UTC, datetime
from typing import Annotated

import typer

from enginebuild_cli.cluster_options import (
    ContextOption,
    KubeconfigOption,
    NameArgument,
    NamespaceOption,
    parse_duration,
)
from enginebuild_cli.errors import NegativeVerdictError
from enginebuild_cli.kubectl import Kubectl


def retry(
    name: NameArgument,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="How long the operator may take to start it.")] = "30s",
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
) -> None:
    """Start a fresh attempt of a failed build. Finished stages are not repeated."""
    from enginebuild_api.resource import RETRY_ANNOTATION
    from enginebuild_cli.cluster_builds import ClusterBuild, changes, read_cluster_build

    kubectl, seconds = Kubectl(kubeconfig, context, namespace), parse_duration(timeout)
    before = read_cluster_build(kubectl.build(name))
    if not before.failed:
        state = before.ready.reason if before.ready else "not yet seen by the operator"
        raise NegativeVerdictError(f"only a failed build can be retried, and {name} is {state}")
    kubectl.patch(name, {"metadata": {"annotations": {RETRY_ANNOTATION: datetime.now(UTC).isoformat()}}})

    def started(build: ClusterBuild) -> bool:
        return not build.failed or build.status.attempts[-1:] != before.status.attempts[-1:]

    # An annotation leaves the generation as it is, so until then `wait` would find the old failure.
    *_, after = changes(kubectl, name, started, seconds)
    if not started(after):
        raise NegativeVerdictError(
            f"the retry is requested, but no attempt started within {timeout}. "
            f"Check that the operator runs, and see `enginebuild status {name}`."
        )
    print(f"{before.metadata.name} is being retried")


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
