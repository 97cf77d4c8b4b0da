"""The one reader and the one writer of tensors, and the layouts of the two kinds of checkpoint."""
