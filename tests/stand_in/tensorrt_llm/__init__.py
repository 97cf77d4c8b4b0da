"""A stand-in for tests. This is not TensorRT-LLM: its engines are checkpoints, which the reference runtime runs.

interface.json records the options of 1.2.1's trtllm-build and the keyword arguments of its ModelRunnerCpp, with their
defaults. Anything else is refused.
"""

import json
from pathlib import Path

__version__ = "1.2.1"

INTERFACE = json.loads(Path(__file__).with_name("interface.json").read_text())
