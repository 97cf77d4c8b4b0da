"""The folders of a workspace. Each entry in them is named by a key, except an attempt's, which has its run id."""

SOURCES = "sources"
CHECKPOINTS = "checkpoints"
REFERENCES = "references"
TIMING_CACHES = "timing"
STAGING = "staging"
ARTIFACTS = "artifacts"
RUNS = "runs"

# Names the namespace whose resources use the workspace, so that pruning asks them first.
NAMESPACE_FILE = "namespace"
