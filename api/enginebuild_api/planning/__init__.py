"""What follows from a spec and a model: stages, trtllm-build's arguments and memory."""
