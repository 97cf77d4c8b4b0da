"""How quantization says how far it is."""

from collections.abc import Callable

# A message, how many are done, of how many, and of what.
Progress = Callable[[str, int, int, str], None]
