"""Moves tensors between the host and a GPU while that GPU computes."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from enginebuild_builder.system.threads import Workers

# Pinned memory is slow to get, so tensors pass through a piece of this size, which PyTorch reuses.
PIECE_BYTES = 32 << 20


class CopyStream:
    """A thread that does one piece of work at a time. On a GPU it has a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._thread = Workers()

    def start(self, work: Callable[[], None]) -> None:
        """Once the last work has ended. `work` sees what the caller has asked of the GPU so far."""
        self.wait()
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        self._thread.submit(self._run, work)

    def wait(self) -> None:
        """Raises what the work raised."""
        self._thread.wait()

    def _run(self, work: Callable[[], None]) -> None:
        if self._stream:
            torch.cuda.set_stream(self._stream)
        work()
        if self._stream:
            self._stream.synchronize()


def joined(tensors: Iterable[Tensor], axis: int = 0) -> Tensor:
    """As `torch.cat`, which would copy a single one."""
    first, *others = tensors
    return torch.cat([first, *others], axis) if others else first


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """As `tensor.to(device)`, which from or to unpinned memory is slower and holds up other threads' use of the GPU."""
    if tensor.device == device:
        return tensor
    target, size = torch.empty(tensor.shape, dtype=tensor.dtype, device=device), PIECE_BYTES // tensor.itemsize
    for piece, place in zip(tensor.reshape(-1).split(size), target.view(-1).split(size), strict=True):
        place.copy_(torch.empty_like(piece, device="cpu", pin_memory=True).copy_(piece))
    return target


def on_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Views of one allocation, as a group of experts are, are moved together."""
    found, wholes = dict(tensors), dict[object, Tensor]()
    for name, tensor in tensors.items():
        if not tensor.is_cpu:
            storage = tensor.untyped_storage()
            if (key := (storage.data_ptr(), tensor.dtype)) not in wholes:
                whole = tensor.as_strided([storage.nbytes() // tensor.itemsize], [1], 0)
                wholes[key] = moved(whole, torch.device("cpu"))
            found[name] = wholes[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return found
