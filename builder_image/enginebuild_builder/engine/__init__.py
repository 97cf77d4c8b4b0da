"""What surrounds trtllm-build, and conversion by TensorRT-LLM's own classes."""
