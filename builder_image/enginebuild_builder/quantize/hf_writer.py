"""Writes the weights of a quantized Hugging Face checkpoint. What is not quantized comes from the source."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.formats import Format
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.hf_config import METADATA
from enginebuild_builder.checkpoint.hf_folder import weights_name
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import from_torch, write_tensors
from enginebuild_builder.modeling.copies import CopyStream, on_host
from enginebuild_builder.modeling.finite import cast_finite
from enginebuild_builder.quantize.linear import SMOOTHING, exclusions, is_joined
from enginebuild_builder.system.threads import Workers

# A file is gathered in memory, and several are hashed and written at once.
FILE_BYTES = 512 << 20
_THREADS = 3


def unquantized(source: TensorSource, name: str, dtype: Dtype) -> Tensor:
    """A tensor of the source, in the type that the checkpoint gives it."""
    tensor = source.tensor(name)
    return cast_finite(name, tensor, dtype) if source.written_type(name, dtype) == dtype else tensor


class HuggingFaceWriter:
    """Other threads fetch tensors from the device and write files, while the next layers are calibrated."""

    def __init__(self, folder: Path, source: TensorSource, dtype: Dtype, scheme: Format, device: torch.device) -> None:
        self.folder, self.source, self._dtype, self._scheme = folder, source, dtype, scheme
        self._files: list[FileEntry] = []
        self._fetcher, self._writers = CopyStream(device), Workers(_THREADS, _THREADS + 1, self._files.append)
        self._gathered: dict[str, Tensor] = {}
        # The names in each file.
        self._parts: list[list[str]] = []
        self._bytes = self._gathered_bytes = 0
        self._plain: list[str] = []
        # The number of inputs of each.
        self._quantized: dict[str, int] = {}

    def copy_all_but(self, prefixes: tuple[str, ...]) -> None:
        self._fetcher.start(lambda: self._copy_all(lambda name: not name.startswith(prefixes)))

    def add(self, path: str, tensors: Mapping[str, Tensor]) -> None:
        """The layer at `path`: these tensors, and the source's others."""

        def fetch() -> None:
            self.gather(on_host(tensors))
            self._copy_all(lambda name: name.startswith(f"{path}.") and name not in tensors)

        self._fetcher.start(fetch)

    def copy(self, stored: str, name: str) -> None:
        self.gather({name: unquantized(self.source, stored, self._dtype)})

    def gather(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if name.endswith(".weight") and tensor.element_size() == 1:
                self._quantized[name.removesuffix(".weight")] = tensor.shape[-1]
            elif tensor.ndim > 1 and tensor.element_size() > 1 and "_scale" not in name.rpartition(".")[2]:
                self._plain.append(name.removesuffix(".weight"))
        self._gathered |= tensors
        self._gathered_bytes += sum(tensor.nbytes for tensor in tensors.values())
        if self._gathered_bytes >= FILE_BYTES:
            self._flush()

    def finish(self) -> tuple[list[FileEntry], dict[str, str], int]:
        """The files, the file of each tensor, and the tensors' size."""
        self._fetcher.wait()
        if self._scheme.scaling == "group":
            self.gather(self._neutral_smoothing())
        self._flush()
        self._writers.wait()
        files = [file.replace(path=weights_name(number, len(self._files))) for number, file in enumerate(self._files)]
        for part, file in zip(self._files, files, strict=True):
            (self.folder / part.path).rename(self.folder / file.path)
        places = {name: file.path for file, names in zip(files, self._parts, strict=True) for name in names}
        return files, places, self._bytes

    def excluded(self) -> list[str]:
        """The tensors themselves show what is unquantized, also in modules that transformers did not load."""
        return exclusions(self._plain, self._quantized)

    def _copy_all(self, wanted: Callable[[str], bool]) -> None:
        for name in filter(wanted, self.source.stored):
            self.copy(name, name)

    def _neutral_smoothing(self) -> dict[str, Tensor]:
        """For the modules that have none, and of which the loader requires it."""
        names = set(self._gathered).union(*self._parts)
        return {
            name: torch.ones(inputs, dtype=getattr(torch, self._dtype))
            for module, inputs in self._quantized.items()
            if (name := f"{module}.{SMOOTHING}") not in names and not is_joined(module, self._quantized)
        }

    def _flush(self) -> None:
        if self._gathered:
            path = self.folder / f"part{len(self._parts)}"
            self._writers.submit(write_tensors, path, from_torch(self._gathered), METADATA)
            self._parts.append(list(self._gathered))
            self._bytes += self._gathered_bytes
            self._gathered, self._gathered_bytes = {}, 0
