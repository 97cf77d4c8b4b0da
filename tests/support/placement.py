"""Parts of spec.run that decide which of the local cluster's nodes a build's pods get."""

HOST, ROLE = "kubernetes.io/hostname", "enginebuild.dev/role"
TOLERATES_GPUS = {"key": "nvidia.com/gpu", "operator": "Exists"}

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def apart(build):
    """The first attempt's launcher and worker need a node each. A later attempt's may share one."""
    selector = {
        "matchLabels": {"enginebuild.dev/build": build, "enginebuild.dev/attempt": "1"},
        "matchExpressions": [{"key": ROLE, "operator": "In", "values": ["launcher", "worker"]}],
    }
    return {"podAntiAffinity": {_REQUIRED: [{"labelSelector": selector, "topologyKey": HOST}]}}


def launcher_first(build):
    """A worker waits until its launcher has a node."""
    selector = {"matchLabels": {"enginebuild.dev/build": build, ROLE: "launcher"}}
    return {"podAffinity": {_REQUIRED: [{"labelSelector": selector, "topologyKey": "kubernetes.io/os"}]}}


def preferring(node):
    preference = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node.name]}]}
    terms = [{"weight": 100, "preference": preference}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
