"""The spec and status of both kinds, and their CRDs."""
