"""The reader and the writer of tensors, and the files that describe them. Nothing here imports PyTorch at once."""
