"""The Kubernetes operator: a pure reconcile function in a thin kopf shell."""
