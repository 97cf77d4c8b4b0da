"""Stand-ins for TensorRT-LLM 1.2.1 and nvidia-smi, which tests cannot have. They are never a source of figures.

STAND_IN_GPUS sets how many GPUs nvidia-smi shows.
STAND_IN_FAULT spoils what the runners return: `garbage`, `empty` or `nan` always, `long-garbage` or `long-loop` near
the prompt limit, `reuse` for a prompt that is in the KV cache, and `adapters` by ignoring them.
STAND_IN_BUILD_FAULT is `out-of-memory` or `no-engine`, for how trtllm-build ends on the last rank.
STAND_IN_LIBRARY_FAULT is `not-found` or `undefined-symbol` for the import, and `old-driver` or `no-gpu-N` for CUDA.
"""

import os
from pathlib import Path

FOLDER = Path(__file__).parent
GPU_PRODUCT = "NVIDIA-H100-80GB-HBM3"


def stand_in_environment():
    """The variables under which a process finds the stand-ins."""
    return {
        "PATH": os.pathsep.join([str(FOLDER / "bin"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("PYTHONPATH")])),
    }
