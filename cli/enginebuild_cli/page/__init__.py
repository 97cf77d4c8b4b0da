"""The HTML page of `enginebuild report`."""
