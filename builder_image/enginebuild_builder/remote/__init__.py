"""Artifacts outside the workspace: publishing them to S3 or an OCI registry, and pulling them back."""
