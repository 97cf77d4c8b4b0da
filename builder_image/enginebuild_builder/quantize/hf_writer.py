"""Writes the weights of a quantized Hugging Face checkpoint. What is not quantized comes from the source."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.hf_config import METADATA
from enginebuild_builder.checkpoint.hf_folder import weights_name
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import PendingTensor, from_torch, write_tensors
from enginebuild_builder.modeling.copies import CopyStream, on_host
from enginebuild_builder.modeling.finite import cast_finite
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.system.groups import in_groups
from enginebuild_builder.system.threads import Workers

# A file is gathered in memory, and several are hashed and written at once. A quantized value takes a byte at most.
FILE_VALUES = 512 << 20
_THREADS = 3


class HuggingFaceWriter:
    """The files are the same for any number of ranks, which take turns at them.

    Other threads fetch tensors from the device and write files, while the next layers are calibrated.
    """

    def __init__(
        self,
        folder: Path,
        source: TensorSource,
        weights: Weights,
        dtype: Dtype,
        units: Mapping[Hashable, Sequence[str]],
        turn: slice,
    ) -> None:
        """A unit is the source's tensors that one call of `add` replaces or keeps. All others are copied."""
        self._folder, self._source, self._weights, self._dtype, self._units = folder, source, weights, dtype, units
        covered = {
            weights.places[name].stack if name in weights.places else name for each in units.values() for name in each
        }
        self._contents = {name: [name] for name in weights.whole if name not in covered} | dict(units)
        files = in_groups(self._contents, lambda key: weights.size(self._contents[key]), FILE_VALUES)
        self.names = [weights_name(number, len(files)) for number in range(len(files))]
        self._files = dict(list(zip(self.names, files, strict=True))[turn])
        self._file_of = {key: name for name, keys in self._files.items() for key in keys}
        self._gathered: dict[Hashable, dict[str, Tensor]] = {}
        self._written: list[FileEntry] = []
        self._earlier: list[str] = []
        self._fetcher = CopyStream(weights.device)
        self._writers = Workers(_THREADS, _THREADS, self._written.append)
        # Files with nothing quantized take no memory, so they need not hold up the layers.
        self._copiers = Workers(2, len(files), self._written.append)

    def start(self, state: Any = None) -> None:
        """Goes on from an earlier `state`, if there is one."""
        self._earlier, self._gathered = state or ([], {})
        for name, keys in self._files.items():
            if name not in self._earlier and self._units.keys().isdisjoint(keys):
                self._copiers.submit(self._write, name, {})

    def holds(self, unit: Hashable) -> bool:
        return unit in self._file_of

    def add(self, unit: Hashable, tensors: Mapping[str, Tensor]) -> None:
        def fetch() -> None:
            self._gathered[unit], name = on_host(tensors), self._file_of[unit]
            if all(key in self._gathered for key in self._files[name] if key in self._units):
                parts = [self._gathered.pop(key) for key in self._files[name] if key in self._units]
                self._writers.submit(self._write, name, {key: each for part in parts for key, each in part.items()})

        self._fetcher.start(fetch)

    def state(self) -> object:
        self._fetcher.wait()
        self._writers.wait()
        return [*self._earlier, *(file.path for file in self._written)], self._gathered

    def finish(self) -> list[FileEntry]:
        """The files that were hashed as they were written."""
        self.state()
        self._copiers.wait()
        return self._written

    def _write(self, file: str, made: Mapping[str, Tensor]) -> FileEntry:
        names = (name for key in self._files[file] for name in self._contents[key])
        kept = [self._kept(name) for name in names if name not in made]
        return write_tensors(self._folder / file, [*kept, *from_torch(made)], METADATA)

    def _kept(self, name: str) -> PendingTensor:
        def dequantized() -> Iterator[NDArray[Any]]:
            tensor = cast_finite(name, self._weights.view(name), self._weights.dtype).cpu()
            yield from next(from_torch({name: tensor})).blocks

        if self._weights.is_packed(name):
            return PendingTensor(name, np.dtype(self._dtype), self._weights.whole[name], dequantized())
        dtype = self._source.written_type(name, self._dtype)
        return PendingTensor(name, dtype, self._weights.whole[name], self._source.values(name, dtype))
