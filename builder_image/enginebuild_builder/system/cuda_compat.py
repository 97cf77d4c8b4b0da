"""CUDA forward compatibility: NVIDIA's images bring a newer libcuda, for data-centre GPUs with an older driver.

Their start-up file turns it on by writing a link into the image, which a pod's read-only root does not allow.
"""

import os
import subprocess
import sys
from pathlib import Path

_PROBE = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).cuInit(0) != 0)"


def enable_forward_compatibility() -> None:
    """For the programs that this process starts. That libcuda refuses a driver or GPU that it does not serve."""
    library = Path(os.environ.get("_CUDA_COMPAT_PATH", "/usr/local/cuda/compat"), "lib.real/libcuda.so.1")
    if not library.exists():
        return
    path = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]))}
    probe = subprocess.run([sys.executable, "-c", _PROBE, library], env=os.environ | path, timeout=120, check=False)
    if probe.returncode == 0:
        os.environ.update(path)
