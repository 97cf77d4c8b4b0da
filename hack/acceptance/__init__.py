"""The five workloads, on a cluster with GPUs and TensorRT-LLM. docs/acceptance.md is its manual."""
