"""GPUs, and how ranks are arranged on them."""
