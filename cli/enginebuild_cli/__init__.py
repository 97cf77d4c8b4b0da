"""The `enginebuild` command."""
