"""Clients of the Hub, S3 and OCI registries."""
