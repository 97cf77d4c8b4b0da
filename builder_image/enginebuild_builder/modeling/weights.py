"""A model's weights as floats on a device, read when they are asked for, however they were stored."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.experts import Place, StoredExperts, find_experts, unstacked
from enginebuild_builder.checkpoint.mapped import fetch
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.dequantize import dequantize


class Packed(NamedTuple):
    """A weight that is stored quantized."""

    shape: tuple[int, ...]
    # The stored tensors' names, by their roles.
    parts: Mapping[str, str]
    decode: Callable[[Mapping[str, Tensor]], Tensor]
    # In a stack, the roles that have an entry for each expert.
    per_expert: Collection[str] = ()


class Weights(Mapping[str, Tensor]):
    """Each expert's matrix goes by a name of its own. A stack can also be asked for whole.

    `computed` gives the values of those tensors that an adapter changes, in place of the stored ones.
    """

    def __init__(
        self,
        stored: Mapping[str, Tensor],
        packed: Mapping[str, Packed],
        device: torch.device,
        dtype: torch.dtype,
        computed: Mapping[str, Callable[[], Tensor]] | None = None,
    ) -> None:
        self.stored, self.packed, self.device, self.dtype = stored, packed, device, dtype
        self.computed = computed or {}
        parts = {name for each in packed.values() for name in each.parts.values()}
        plain = (name for name in stored if name not in parts)
        # As an unquantized checkpoint of the same layout would store them.
        self.whole = {name: tuple(stored[name].shape) for name in plain} | {name: packed[name].shape for name in packed}
        self.shapes, self.places = dict(self.whole), dict[str, Place]()
        # Pairs of matrices, whose product is added to a weight as it is read.
        self.updates: Mapping[str, tuple[Tensor, Tensor]] = {}
        for name, shape, place in unstacked(self.whole):
            self.shapes[name], self.places[name] = shape, place
            self.shapes.pop(place.stack, None)

    @classmethod
    def of(
        cls, source: TensorSource, device: torch.device, dtype: torch.dtype, written: Dtype = "float32"
    ) -> "Weights":
        """What an adapter changes is rounded as in a checkpoint of the type `written`."""
        packed = {
            name: Packed(each.shape, each.parts, partial(dequantize, each), each.per_expert)
            for name, each in source.quantized.items()
        }
        # The KV cache's scales belong to the format that the source was quantized to.
        stored = {name: tensor for name, tensor in source.mapped.items() if name not in source.cache_scales}
        # A stack of experts can only have been replaced, and is mapped.
        merged = {name: partial(source.whole, name, written) for name in source.changes if stored[name].dim() < 3}
        return cls(stored, packed, device, dtype, merged)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes or name in self.whole

    def __getitem__(self, name: str) -> Tensor:
        return self.read([name])[0]

    @cached_property
    def experts(self) -> list[StoredExperts]:
        return find_experts(self.shapes)

    def size(self, names: Iterable[str]) -> int:
        """In values."""
        return sum(math.prod(self.shapes[name] if name in self.shapes else self.whole[name]) for name in names)

    def without_adapter(self) -> "Weights":
        return Weights(self.stored, self.packed, self.device, self.dtype)

    def stored_type(self, name: str) -> torch.dtype:
        """Of a tensor that is not packed."""
        return self.stored[self.places[name].stack if name in self.places else name].dtype

    def is_packed(self, name: str) -> bool:
        return (self.places[name].stack if name in self.places else name) in self.packed

    def view(self, name: str) -> Tensor:
        """In its stored type. It is left in its file, unless it has to be dequantized or computed."""
        if self.is_packed(name):
            return self.read([name], [torch.float32])[0]
        place = self.places.get(name)
        whole = place.stack if place else name
        tensor = self.computed[whole]() if whole in self.computed else self.stored[whole]
        return _cut(tensor[place.expert], place) if place else tensor

    def read(self, names: Sequence[str], dtypes: Sequence[torch.dtype] | None = None) -> list[Tensor]:
        """Floats take their entry of `dtypes`, or else this object's type."""
        keys = [self.places[name][:2] if name in self.places else (name, None) for name in names]
        views = {key: self._views(*key) for key in keys}
        copies = iter(fetch([view for each in views.values() for view in each.values()], self.device))
        parts = {key: {role: next(copies) for role in each} for key, each in views.items()}
        del copies
        found, last = [], None
        for name, key, dtype in zip(names, keys, dtypes or [self.dtype] * len(names), strict=True):
            if key != last:
                last, tensor = key, self._decoded(key[0], key[1], parts[key])
            own = _cut(tensor, self.places[name]) if name in self.places else tensor
            if name in self.updates:
                own = torch.addmm(own.float(), *(each.to(self.device).float() for each in self.updates[name]))
            found.append((own.to(dtype) if own.dtype != dtype and own.is_floating_point() else own).contiguous())
        return found

    def _views(self, name: str, expert: int | None) -> dict[str, Tensor]:
        if name in self.computed:
            return {}
        packed = self.packed.get(name)
        views = {role: self.stored[part] for role, part in packed.parts.items()} if packed else {"": self.stored[name]}
        return views if expert is None else _of_expert(views, packed.per_expert if packed else [""], expert)

    def _decoded(self, name: str, expert: int | None, parts: Mapping[str, Tensor]) -> Tensor:
        if name in self.computed:
            tensor = self.computed[name]()
            return fetch([tensor if expert is None else tensor[expert]], self.device)[0]
        if (packed := self.packed.get(name)) is None:
            return parts[""]
        if expert is not None or not packed.per_expert:
            return packed.decode(parts)
        experts = (_of_expert(parts, packed.per_expert, number) for number in range(packed.shape[0]))
        return torch.stack(list(map(packed.decode, experts)))


class Views(Mapping[str, Tensor]):
    """The same tensors, each as `Weights.view` gives it."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __getitem__(self, name: str) -> Tensor:
        return self._weights.view(name)


def _of_expert(parts: Mapping[str, Tensor], per_expert: Collection[str], expert: int) -> dict[str, Tensor]:
    return {role: part[expert] if role in per_expert else part for role, part in parts.items()}


def _cut(expert: Tensor, place: Place) -> Tensor:
    return (expert.T if place.transposed else expert)[place.rows]
