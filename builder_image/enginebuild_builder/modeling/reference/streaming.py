"""Has the matrices of one layer of a shard on the device, and reads the next layer's meanwhile."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.mapped import fetch, fetched_bytes

_LAYER = re.compile(r"transformer\.layers\.\d+\.")


class StreamedLayers:
    def __init__(self, tensors: dict[str, Tensor], device: torch.device) -> None:
        self._tensors, self._device, self._thread = tensors, device, ThreadPoolExecutor(1)
        self._names: dict[str, list[str]] = {}
        for name, tensor in tensors.items():
            if (layer := _LAYER.match(name)) and tensor.dim() > 1:
                self._names.setdefault(layer[0], []).append(name)
        order = sorted(self._names, key=lambda layer: int(layer.split(".")[2]))
        self._following = dict(pairwise([*order, *order[:1]]))
        self._held: dict[str, Future[dict[str, Tensor]]] = {}
        self._kept: set[str] = set()

    @property
    def largest(self) -> int:
        """The stored elements of the largest matrix."""
        return max((self._tensors[name].numel() for names in self._names.values() for name in names), default=0)

    @contextmanager
    def keeping(self, room: int) -> Iterator[None]:
        """Meanwhile as many layers as fit in `room` bytes are read only once."""
        sizes = (sum(fetched_bytes(self._tensors[name]) for name in self._names[layer]) for layer in self._following)
        self._kept = {layer for layer, size in zip(self._following, accumulate(sizes), strict=True) if size <= room}
        try:
            yield
        finally:
            if self._kept:
                self._kept, self._held = set(), {}
                torch.cuda.empty_cache()

    def with_module(self, module: str) -> Mapping[str, Tensor]:
        if not (match := _LAYER.match(module)):
            return self._tensors
        wanted = (match[0], self._following[match[0]])
        self._held = {layer: read for layer, read in self._held.items() if layer in wanted or layer in self._kept}
        for layer in wanted:
            self._held[layer] = self._held.get(layer) or self._thread.submit(self._read, self._names[layer])
        return ChainMap(self._held[match[0]].result(), self._tensors)

    def _read(self, names: list[str]) -> dict[str, Tensor]:
        return dict(zip(names, fetch([self._tensors[name] for name in names], self._device), strict=True))
