"""The folders of a workspace. Each entry in them is named by a key, except an attempt's, which has its run id."""

SOURCES = "sources"
CHECKPOINTS = "checkpoints"
REFERENCES = "references"
TIMING_CACHES = "timing"
STAGING = "staging"
ARTIFACTS = "artifacts"
RUNS = "runs"

# A file for each claim that has led a cluster's builds here, so that pruning asks them first.
USERS = "users"
# The last of their namespaces. The first release's pruning knows only this file, and without it would ask nobody.
NAMESPACE_FILE = "namespace"
