"""What runs an artifact: the runner interface, TensorRT-LLM behind it, and a reference runtime in PyTorch."""
