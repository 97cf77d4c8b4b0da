"""What `enginebuild export` writes: the settings and Kubernetes objects that serve an artifact."""
