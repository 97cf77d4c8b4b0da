"""A stand-in for the library's plugin package."""
