"""Which of the source's tensors each of an artifact's stands for.

This shares no naming or slicing with the converters: a mistake that both made would pass.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.formats import Format
from enginebuild_builder.modeling.quantized import FLOATS, HUGGING_FACE, Spelling, StoredQuantization
from enginebuild_builder.modeling.reference.hf_files import KEY_SCALE, VALUE_SCALE
from enginebuild_builder.modeling.reference.rank_files import CACHE_SCALES
from enginebuild_builder.modeling.weights import Weights

_CACHED = dict(zip(CACHE_SCALES, (["keys"], ["values"], ["keys", "values"]), strict=True)) | {
    KEY_SCALE: ["keys"],
    VALUE_SCALE: ["values"],
}


# Before a layer's name, among the source's ranges: a few rows that stand for its inputs.
SKETCH = "sketch."


class InputSite(NamedTuple):
    """Where a linear layer of the source gets its input."""

    # The same for all layers that read that input.
    group: str
    # The norm that gives it, if only linear layers read that norm's output, and what that norm adds to its weight.
    norm: str | None = None
    norm_offset: float = 0.0
    # Some layers store their weight as [inputs, outputs].
    transposed: bool = False


class Pairing(ABC):
    """The defaults suit an artifact whose tensors have the source's names and shapes."""

    tensors: Mapping[str, Tensor]
    quantization: StoredQuantization
    names: Spelling
    # By the source's names for linear layers.
    sites: Mapping[str, InputSite]
    # Whether the norms before NVFP4 modules may hold smoothing. AWQ's always may.
    nvfp4_smoothed = False

    def scheme_of(self, module: str) -> Format:
        return self.quantization.of(module).scheme

    @abstractmethod
    def mine(self) -> list[str]:
        """The tensors that this rank checks."""

    def missing(self) -> list[str]:
        """The source's tensors that the artifact lacks, beyond those that the files check requires."""
        return []

    def dtype_of(self, name: str) -> torch.dtype | None:
        """The type of an unquantized tensor. None where the files check has seen to it."""
        return None

    def precision_of(self, name: str) -> torch.dtype:
        """The type that an unquantized tensor's values were rounded to."""
        return self.tensors[name].dtype

    def label(self, name: str) -> str:
        """A tensor's name for a message."""
        return name

    @abstractmethod
    def expected(self, name: str) -> Tensor | None:
        """The source's values for a tensor. None where the source has no such tensor."""

    def source_module(self, module: str) -> str:
        """The source's linear layer that reads the same input."""
        return module

    def input_part(self, module: str, whole: Tensor) -> Tensor:
        """Of a vector over that layer's inputs, the part that `module` has."""
        return whole

    def layer_of(self, name: str) -> int:
        """The number in the whole model of a tensor's layer."""
        number = re.search(r"\.(\d+)\.", name)
        return int(number[1]) if number else 0


def cached_ranges(pairing: Pairing, name: str) -> list[str]:
    """The ranges that a KV cache scale must cover. There are none for any other tensor."""
    return [f"{kind}.{pairing.layer_of(name)}" for kind in _CACHED.get(name.rpartition(".")[2], ())]


class HuggingFacePairing(Pairing):
    """Tensors keep their names, in any architecture, but a stack of experts is taken apart if it is quantized.

    The ranks take turns at them.
    """

    names = HUGGING_FACE

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        source: Weights,
        quantization: StoredQuantization,
        sites: Mapping[str, InputSite],
        turn: slice,
        nvfp4_smoothed: bool = False,
    ) -> None:
        """`source` has the build's type."""
        self.tensors, self.quantization, self.sites = tensors, quantization, sites
        self._source, self._turn, self.nvfp4_smoothed = source, turn, nvfp4_smoothed
        types = [each.dtype for each in source.stored.values() if each.dtype in FLOATS and each.dim() > 1]
        # In a model that is mostly of 16 bits, or fewer, float32 is on purpose.
        is_wide = not source.packed and 2 * types.count(torch.float32) > len(types)
        self._cast = FLOATS if is_wide else (torch.float16, torch.bfloat16)

    def mine(self) -> list[str]:
        return sorted(self.tensors)[self._turn]

    def missing(self) -> list[str]:
        places = self._source.places
        absent = (name for name in self._source if name not in self.tensors)
        return sorted(name for name in absent if name not in places or places[name].stack not in self.tensors)[
            self._turn
        ]

    def dtype_of(self, name: str) -> torch.dtype:
        stored = self._source.dtype if self._source.is_packed(name) else self._source.stored_type(name)
        return self._source.dtype if stored in self._cast else stored

    def expected(self, name: str) -> Tensor | None:
        is_quantized = self.tensors[name].element_size() == 1
        if name not in self._source or (name in self._source.places and not is_quantized):
            return None
        found, site = self._source.view(name), self.sites.get(name.removesuffix(".weight"))
        return found.T if site and site.transposed and is_quantized else found


class CarriedPairing(Pairing):
    """A source that is quantized already keeps every tensor as it is stored."""

    names, quantization = HUGGING_FACE, StoredQuantization()

    def __init__(self, tensors: Mapping[str, Tensor], source: Mapping[str, Tensor], turn: slice) -> None:
        self.tensors, self.sites, self._source, self._turn = tensors, {}, source, turn

    def mine(self) -> list[str]:
        return sorted(self.tensors)[self._turn]

    def missing(self) -> list[str]:
        return sorted(self._source.keys() - self.tensors.keys())[self._turn]

    def dtype_of(self, name: str) -> torch.dtype:
        return self._source[name].dtype

    def expected(self, name: str) -> Tensor | None:
        return self._source.get(name)
