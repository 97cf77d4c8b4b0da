"""A real Kubernetes cluster on this machine, with mpi-operator, the project's images and its chart."""
