"""Processes, MPI, GPUs and files."""
