"""PyTorch: layer streaming, and what runs an artifact or its source."""
