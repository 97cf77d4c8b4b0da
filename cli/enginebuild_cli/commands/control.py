from datetime import UTC, datetime

from enginebuild_cli.errors import NegativeVerdictError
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
