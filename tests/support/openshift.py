"""What OpenShift's default SCC does to a pod's ids, as an admission policy of the local cluster."""

from contextlib import contextmanager

from hack.cluster.cluster import OPERATOR_NAMESPACE
from hack.cluster.shell import wait_for

UID = 1000680000

_NAME = "assigned-uids"
_COMMON = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": _NAME}}
_IDS = f"Object.spec.securityContext{{runAsUser: {UID}, fsGroup: {UID}}}"
_PATCH = f"Object{{spec: Object.spec{{securityContext: {_IDS}}}}}"


def _policy(namespaces):
    selector = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    # OpenShift refuses a pod that names other ids. Here it keeps them, for a test to find.
    names_none = " && ".join(f"!has(object.spec.securityContext.{field})" for field in ("runAsUser", "fsGroup"))
    spec = {
        "matchConstraints": {"namespaceSelector": selector, "resourceRules": [pods]},
        "matchConditions": [{"name": "names-no-ids", "expression": names_none}],
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": _PATCH}}],
        "reinvocationPolicy": "Never",
    }
    return [
        {**_COMMON, "kind": "MutatingAdmissionPolicy", "spec": spec},
        {**_COMMON, "kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": _NAME}},
    ]


@contextmanager
def assigned_uids(cluster, namespace):
    """The operator, and new pods of the namespace, run as UID with gid 0."""
    # PodSecurity would refuse the trial pod in the other two.
    cluster.apply(*_policy([OPERATOR_NAMESPACE, namespace, "kube-public"]))
    trial = ("run", "trial", "--image=none", "--dry-run=server", "--namespace=kube-public", "--output=json")
    try:
        wait_for("the policy to take effect", lambda: str(UID) in cluster.kubectl(*trial))
        cluster.install_chart({"runAsUser": "none"})
        yield
    finally:
        cluster.kubectl("delete", "mutatingadmissionpolicies,mutatingadmissionpolicybindings", _NAME)
        cluster.install_chart()
