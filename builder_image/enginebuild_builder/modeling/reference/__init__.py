"""The reference runtime, which runs rank files as TensorRT-LLM does."""
