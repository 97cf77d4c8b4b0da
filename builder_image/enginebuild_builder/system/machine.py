"""What this machine has: library versions, programs, cores and GPUs."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

_LIBRARIES = ("enginebuild", "tensorrt_llm", "tensorrt", "nvidia-modelopt", "torch", "transformers", "numpy", "mpi4py")


@dataclass(frozen=True)
class SeenGpu:
    name: str
    compute_capability: str

    @classmethod
    def parse(cls, text: str) -> "SeenGpu":
        """From its text, which is what a manifest holds."""
        name, _, capability = text.partition(" (compute capability ")
        return cls(name, capability.removesuffix(")"))

    @property
    def product(self) -> str:
        """The name as the nvidia.com/gpu.product label spells it."""
        return "-".join(self.name.replace("(", "").replace(")", "").split())

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.compute_capability})"


def search_path() -> str:
    """PATH, and then this Python's own programs, so that an environment works without being activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def library_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def tensorrt_llm_version() -> str | None:
    return library_version("tensorrt_llm")


def tool_versions() -> dict[str, str]:
    versions = {name: library_version(name) for name in _LIBRARIES} | {"python": platform.python_version()}
    return {name: version for name, version in versions.items() if version}


def visible_gpus() -> list[SeenGpu]:
    program = find_program("nvidia-smi")
    if not program:
        return []
    query = [program, "--query-gpu=name,compute_cap,memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    rows = [line.rsplit(",", 2) for line in answer.stdout.splitlines()] if answer.returncode == 0 else []
    gpus = [SeenGpu(row[0].strip(), row[1].strip()) for row in rows if len(row) == 3]
    # nvidia-smi ignores this variable. Only its plain form, a list of numbers, is understood here.
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "all").split(",")
    return [gpus[int(n)] for n in chosen if int(n) < len(gpus)] if all(map(str.isdecimal, chosen)) else gpus


def usable_cores() -> int:
    """The cores that we may run on, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(cores, quota // period))
    return cores
