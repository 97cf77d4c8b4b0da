"""What the writers of the two kinds of checkpoint have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from enginebuild_api.planning.quantized import AWQ_FORMATS, INT4_FORMATS, KV_ALGORITHMS, algorithm, group_size
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.quantize.conveyor import Conveyor, moved
from enginebuild_builder.quantize.finite import require_finite
from enginebuild_builder.quantize.ranges import SharedInput
from enginebuild_builder.system.machine import library_version


@dataclass(frozen=True)
class CalibratedLayer:
    index: int
    # Such as model.layers.3.
    path: str
    module: nn.Module
    # Of the linear modules that are to be quantized.
    inputs: list[SharedInput]
    # Of the keys and the values, if the KV cache is quantized.
    kv_scales: Tensor | None


class Writer(ABC):
    """Other threads fetch tensors from the device and write files, while the next layers are calibrated."""

    def __init__(self, job: Job, device: torch.device, threads: int) -> None:
        self.job, self.folder = job, Path(job.checkpoint_dir)
        self.format, self.group_size = job.spec.quantization.format, group_size(job.spec, job.shape)
        self.source = stored_tensors(Path(job.source_dir))
        self.conveyor = Conveyor(device)
        self._pool, self._threads = ThreadPoolExecutor(threads), threads
        self._pending: deque[Future[None]] = deque()

    @abstractmethod
    def add(self, layer: CalibratedLayer) -> None: ...

    @abstractmethod
    def finish(self, unquantized: list[str]) -> list[FileEntry]:
        """`unquantized` names the linear modules and embeddings that stay as they are. Returns the hashed files."""

    def fetch(self, tensors: Mapping[str, Tensor], take: Callable[[dict[str, Tensor]], None]) -> None:
        """The conveyor brings them to the host, and there calls `take`."""
        host = torch.device("cpu")
        self.conveyor.start(lambda: take({name: moved(tensor, host) for name, tensor in tensors.items()}))

    def later(self, work: Callable[[], None]) -> None:
        self.wait(leave=self._threads)
        self._pending.append(self._pool.submit(work))

    def wait(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            self._pending.popleft().result()

    def read(self, name: str) -> Tensor:
        """A tensor of the source, mapped and in its stored type."""
        with safe_open(self.source[name].path, "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor

    def cast(self, name: str, tensor: Tensor) -> Tensor:
        dtype = getattr(torch, self.job.dtype)
        if not tensor.is_floating_point() or tensor.dtype == dtype:
            return tensor
        require_finite({name: (tensor := tensor.to(dtype))})
        return tensor

    def settings(self, unquantized: list[str]) -> dict[str, Any]:
        """The `quantization` of ModelOpt's configs."""
        settings: dict[str, Any] = {
            "quant_algo": algorithm(self.job.spec),
            "kv_cache_quant_algo": KV_ALGORITHMS[self.job.spec.quantization.kv_cache],
        }
        if self.group_size:
            settings["group_size"] = self.group_size
        if self.group_size and self.format in INT4_FORMATS:
            settings |= {"has_zero_point": False, "pre_quant_scale": self.format in AWQ_FORMATS}
        return settings if self.format == "none" else settings | {"exclude_modules": sorted(unquantized)}


def producer() -> dict[str, str | None]:
    return {"name": "modelopt", "version": library_version("nvidia-modelopt")}
