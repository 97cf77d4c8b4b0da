"""The only part of the operator that does I/O."""
