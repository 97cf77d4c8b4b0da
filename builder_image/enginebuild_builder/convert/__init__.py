"""Unquantized checkpoints, streamed and without torch, and the files that go beside any artifact."""
