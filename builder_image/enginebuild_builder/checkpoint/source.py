"""A Hugging Face folder's tensors by name, read when they are asked for. No stage knows how they were saved."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.adapter_file import AdapterFile, Change, untied_head
from enginebuild_builder.checkpoint.cast import cast
from enginebuild_builder.checkpoint.experts import unstacked
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, STORED_TYPES, StoredTensor, damaged
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.checkpoint.merging import merged_rows
from enginebuild_builder.checkpoint.stored_description import StoredDescription
from enginebuild_builder.checkpoint.stored_forms import QuantizedWeight, is_cache_scale, quantized_weights

if TYPE_CHECKING:
    from torch import Tensor

# Large enough to hide the cost of a call, small enough to stay in the CPU's cache from reading to writing.
BLOCK_BYTES = 2 << 20
_HEAD = re.compile(r"(.*\.)?(lm_head|embed_out|output_layer)\.weight|output\.weight")
_EMBEDDING = re.compile(r"(.*\.)?(\w*embed\w*|wte)\.weight")


class TensorSource:
    """Opening one reads only headers. `stored` has each tensor under the name that its file gives it.

    With an `adapter`, tensors are read with it merged in. If the model then `needs_head` and its files hold none, the
    head starts as the embedding.
    """

    def __init__(self, folder: Path, adapter: AdapterFile | None = None, needs_head: bool = False) -> None:
        self.folder, self.stored, self.changes = folder, stored_tensors(folder), dict[str, Change]()
        if adapter:
            shapes = {name: tensor.shape for name, tensor in self.stored.items()}
            copies = untied_head(shapes) if needs_head and adapter.changes_vocabulary else {}
            self.stored |= {head: self.stored[embedding] for head, embedding in copies.items()}
            self.changes = adapter.changes({name: tensor.shape for name, tensor in self.stored.items()}, copies)
        # Where each one's values lie, before any update.
        self._held = self.stored | {name: each.replacement for name, each in self.changes.items() if each.replacement}

    @cached_property
    def main_type(self) -> str:
        """The type of most matrices, such as bfloat16. The largest may be an embedding that is kept in float32."""
        floats = [tensor for tensor in self.stored.values() if tensor.dtype in FLOAT_TYPES]
        counts = Counter(tensor.dtype for tensor in [each for each in floats if len(each.shape) > 1] or floats)
        return FLOAT_TYPES[max(sorted(counts), key=counts.__getitem__)].name

    def written_type(self, name: str, dtype: Dtype) -> np.dtype[Any]:
        """In a Hugging Face checkpoint of `dtype`. What a 16-bit model holds in float32 is so on purpose, and stays."""
        stored = self.stored[name].dtype
        is_cast = stored in FLOAT_TYPES and (stored != "F32" or (self.main_type == "float32" and not self.quantized))
        return np.dtype(dtype) if is_cast else STORED_TYPES[stored]

    @cached_property
    def cache_scales(self) -> set[str]:
        """Those of a model that says that it is quantized, if only in its KV cache."""
        found = set(filter(is_cache_scale, self.stored))
        return found if found and StoredDescription(self.folder).settings else set()

    def has_own_head(self) -> bool:
        """Fine-tuning often leaves config.json saying otherwise. A copy of the embedding does not count."""
        if (head := next(filter(_HEAD.fullmatch, self.stored), None)) is None:
            return False
        others = (name for name, each in self.stored.items() if name != head and each.shape == self.stored[head].shape)
        embeddings = list(filter(_EMBEDDING.fullmatch, others))
        return bool(embeddings) and not any(self._same(head, name) for name in embeddings)

    def values(self, name: str, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        """All of a stored tensor, flat, a block at a time."""
        tensor = self._held[name]
        if name in self.changes and self.changes[name].update:
            return (_cast(name, block, dtype).reshape(-1) for block in self._rows(name, range(tensor.shape[0])))
        flat = replace(tensor, shape=(math.prod(tensor.shape),))
        return (_cast(name, block, dtype) for block in _read_rows(flat, range(flat.shape[0])))

    def rows(
        self, model: ModelShape, name: str, rows: range, columns: range | None, dtype: np.dtype[Any]
    ) -> Iterator[NDArray[Any]]:
        """Part of a tensor that the family's layer names, a block of rows at a time."""
        for stored, span in model.locate(name, rows):
            for block in self._rows(stored, span):
                yield _cast(stored, block[:, columns.start : columns.stop] if columns else block, dtype)

    def whole(self, name: str, dtype: Dtype) -> "Tensor":
        """In memory, as an unquantized checkpoint of `dtype` would have it."""
        import torch

        written, start = self.written_type(name, dtype), 0
        values = np.empty(math.prod(self.stored[name].shape), written)
        for block in self.values(name, written):
            values[start : (start := start + block.size)] = block
        return torch.from_numpy(values.view(np.uint8)).view(getattr(torch, written.name)).view(self.stored[name].shape)

    @cached_property
    def quantized(self) -> dict[str, QuantizedWeight]:
        """By the names of the float tensors that they stand for."""
        return quantized_weights(self.folder, self.stored)

    @cached_property
    def mapped(self) -> dict[str, "Tensor"]:
        """As they are stored, so without an adapter's updates. Only the parts that are used are ever read."""
        from enginebuild_builder.checkpoint.mapped import map_tensors

        return map_tensors(self._held)

    @cached_property
    def _in_stacks(self) -> dict[str, StoredTensor]:
        """The experts' matrices whose rows lie one after another there."""
        found = {}
        for name, shape, place in unstacked({name: tensor.shape for name, tensor in self.stored.items()}):
            stack = self._held[place.stack]
            row = stack.size // math.prod(stack.shape[:2])
            offset = stack.offset + row * (place.expert * stack.shape[1] + (place.rows.start or 0))
            if not place.transposed:
                found[name] = replace(stack, shape=shape, offset=offset, size=row * shape[0])
        return found

    def _rows(self, name: str, rows: range) -> Iterator[NDArray[Any]]:
        read, change = partial(_read_rows, self._held.get(name) or self._in_stacks[name]), self.changes.get(name)
        return (
            merged_rows(name, read, rows, change.update, change.transposed) if change and change.update else read(rows)
        )

    def _same(self, *names: str) -> bool:
        kind, other = (self.stored[name].dtype for name in names)
        blocks = zip(*(self.values(name, STORED_TYPES[kind]) for name in names), strict=True)
        return kind == other and all(first.tobytes() == second.tobytes() for first, second in blocks)


def _read_rows(tensor: StoredTensor, rows: range) -> Iterator[NDArray[Any]]:
    """Whole rows even where only some columns are wanted: a read for each row costs more than the bytes it skips."""
    dtype = STORED_TYPES[tensor.dtype]
    row_bytes = math.prod(tensor.shape[1:]) * dtype.itemsize
    step = max(BLOCK_BYTES // row_bytes, 1)
    with tensor.path.open("rb") as file:
        file.seek(tensor.offset + rows.start * row_bytes)
        for first in rows[::step]:
            block = np.empty(min(step, rows.stop - first) * row_bytes, np.uint8)
            if file.readinto(block.data) != block.size:
                raise damaged(tensor.path, "was truncated while it was being converted")
            yield block.view(dtype).reshape(-1, *tensor.shape[1:])


def _cast(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        return cast(values, dtype)
    except OverflowError as error:
        remedy = f"Set spec.dtype to {'bfloat16' if dtype == np.float16 else 'float32'}."
        raise BuildError(Reason.INVALID_SPEC, "spec.dtype", f"{name} holds {error}.", remedy) from None
