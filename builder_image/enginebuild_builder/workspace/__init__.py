"""The store, its locks and its pruning."""
