"""MPI collectives on tensors. A waiting rank sleeps, because ranks often outnumber cores."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from mpi4py import MPI
from torch import Tensor

T = TypeVar("T")

_SPIN_SECONDS = 0.0005
_LONGEST_SLEEP_SECONDS = 0.02


class Group:
    """Tensors are float32, and travel through host memory so that MPI need not know CUDA."""

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm = cast(MPI.Intracomm, comm)
        self.rank = comm.rank
        self.size = comm.size

    def split(self, color: int) -> "Group":
        """The ranks that give the same color, in their present order."""
        self._meet()
        return Group(self._comm.Split(color, self.rank))

    def local_rank(self) -> int:
        """This rank's number among those on its machine."""
        local = self._comm.Split_type(MPI.COMM_TYPE_SHARED, self.rank)
        rank = local.rank
        local.Free()
        return rank

    def free(self) -> None:
        self._comm.Free()

    def broadcast(self, value: T | None) -> T:
        """Rank 0's value."""
        self._meet()
        return cast(T, self._comm.bcast(value))

    def collect(self, value: T) -> list[T]:
        """Every rank's value."""
        self._meet()
        return self._comm.allgather(value)

    def sum(self, part: Tensor) -> Tensor:
        if self.size == 1:
            return part
        total = part.cpu().contiguous()
        self._meet()
        self._comm.Allreduce(MPI.IN_PLACE, total.numpy())
        return total.to(part.device)

    def concatenate(self, part: Tensor, rows: Sequence[int]) -> Tensor:
        """Every rank's part, joined along the first axis. `rows` has each part's length."""
        if self.size == 1:
            return part
        whole = torch.empty(sum(rows), *part.shape[1:])
        counts = [count * part.shape[1:].numel() for count in rows]
        self._meet()
        self._comm.Allgatherv(part.cpu().contiguous().numpy(), (whole.numpy(), counts))
        return whole.to(part.device)

    def send(self, tensor: Tensor, rank: int) -> None:
        data = tensor.cpu().contiguous().numpy()
        _wait_until(self._comm.Issend(b"", rank).Test)
        self._comm.Send(data, rank)

    def receive(self, shape: Sequence[int], rank: int) -> Tensor:
        tensor = torch.empty(tuple(shape))
        _wait_until(self._comm.Irecv(bytearray(), rank).Test)
        self._comm.Recv(tensor.numpy(), rank)
        return tensor

    def _meet(self) -> None:
        """MPI's blocking calls spin, so they start only once every rank is there."""
        _wait_until(self._comm.Ibarrier().Test)


def _wait_until(done: Callable[[], bool]) -> None:
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if waited < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, _LONGEST_SLEEP_SECONDS))
