"""The cluster's addresses. They exist only in its own network namespace, which has no route out."""

BRIDGE = "cni0"
# Every node, the API server, DNS and the registry listen here.
ADDRESS = "10.77.0.1"
PODS = "10.77.0.0/16"
SERVICES = "10.96.0.0/16"
API_PORT = 6443
REGISTRY = f"{ADDRESS}:5000"
