"""A Hugging Face folder's tensors by name, read when they are asked for. No stage knows how they were saved."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.cast import cast
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, STORED_TYPES, StoredTensor, damaged
from enginebuild_builder.checkpoint.hf_folder import stored_tensors

if TYPE_CHECKING:
    from torch import Tensor

# Large enough to hide the cost of a call, small enough to stay in the CPU's cache from reading to writing.
BLOCK_BYTES = 2 << 20
_HEAD = re.compile(r"(.*\.)?(lm_head|embed_out|output_layer)\.weight|output\.weight")
_EMBEDDING = re.compile(r"(.*\.)?(\w*embed\w*|wte)\.weight")
# The tensors that hold all of a layer's experts, and what lies in each expert's rows.
_STACKS = {"gate_up_proj": ("gate_proj", "up_proj"), "up_proj": ("up_proj",), "down_proj": ("down_proj",)}


class Location(NamedTuple):
    stored: str
    # In a stack of experts: which one, and its rows.
    expert: tuple[int, slice] | None = None


class TensorSource:
    """Opening one reads only headers. `stored` has each tensor under the name that its file gives it."""

    def __init__(self, folder: Path) -> None:
        self.stored = stored_tensors(folder)

    @cached_property
    def main_type(self) -> str:
        """The type of most matrices, such as bfloat16. The largest may be an embedding that is kept in float32."""
        floats = [tensor for tensor in self.stored.values() if tensor.dtype in FLOAT_TYPES]
        counts = Counter(tensor.dtype for tensor in [each for each in floats if len(each.shape) > 1] or floats)
        return FLOAT_TYPES[max(sorted(counts), key=counts.__getitem__)].name

    def written_type(self, name: str, dtype: Dtype) -> np.dtype[Any]:
        """In a Hugging Face checkpoint of `dtype`. What a 16-bit model holds in float32 is so on purpose, and stays."""
        stored = self.stored[name].dtype
        is_cast = stored in FLOAT_TYPES and (stored != "F32" or self.main_type == "float32")
        return np.dtype(dtype) if is_cast else STORED_TYPES[stored]

    def has_own_head(self) -> bool:
        """Fine-tuning often leaves config.json saying otherwise. A copy of the embedding does not count."""
        if (head := next(filter(_HEAD.fullmatch, self.stored), None)) is None:
            return False
        others = (name for name, each in self.stored.items() if name != head and each.shape == self.stored[head].shape)
        embeddings = list(filter(_EMBEDDING.fullmatch, others))
        return bool(embeddings) and not any(self._same(head, name) for name in embeddings)

    def values(self, name: str, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        """All of a stored tensor, flat, a block at a time."""
        tensor = self.stored[name]
        flat = replace(tensor, shape=(math.prod(tensor.shape),))
        return (_cast(name, block, dtype) for block in _read_rows(flat, range(flat.shape[0])))

    def rows(
        self, model: ModelShape, name: str, rows: range, columns: range | None, dtype: np.dtype[Any]
    ) -> Iterator[NDArray[Any]]:
        """Part of a tensor that the family's layer names, a block of rows at a time."""
        for stored, span in model.locate(name, rows):
            for block in _read_rows(self.stored[stored], span):
                yield _cast(stored, block[:, columns.start : columns.stop] if columns else block, dtype)

    def tensor(self, name: str) -> "Tensor":
        """Mapped into memory, so that only the parts that are used are read."""
        with safe_open(self.stored[name].path, "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor

    def tensors(self, spelled_as: Collection[str] = ()) -> dict[str, "Tensor"]:
        """All of them, mapped, and named as by `locations`."""
        from safetensors.torch import load_file

        files = sorted({tensor.path for tensor in self.stored.values()})
        mapped = {name: tensor for file in files for name, tensor in load_file(file).items()}
        located = self.locations(spelled_as).items()
        return {name: mapped[stored][expert] if expert else mapped[stored] for name, (stored, expert) in located}

    def locations(self, spelled_as: Collection[str]) -> dict[str, Location]:
        """Each tensor, under its name in a checkpoint that has the names `spelled_as`.

        That one may have the prefix of the base model where the source has none, and a tensor for each expert.
        """
        prefixed = {name.partition(".")[2]: name for name in spelled_as if name not in self.stored}
        found: dict[str, Location] = {}
        for stored, tensor in self.stored.items():
            apart = _experts_apart(stored, tensor.shape)
            if stored in spelled_as or not any(name in spelled_as or name in prefixed for name in apart):
                apart = {stored: Location(stored)}
            found |= {name if name in spelled_as else prefixed.get(name, name): at for name, at in apart.items()}
        return found

    def _same(self, *names: str) -> bool:
        kind, other = (self.stored[name].dtype for name in names)
        blocks = zip(*(self.values(name, STORED_TYPES[kind]) for name in names), strict=True)
        return kind == other and all(first.tobytes() == second.tobytes() for first, second in blocks)


def _experts_apart(name: str, shape: tuple[int, ...]) -> dict[str, Location]:
    experts, _, stack = name.rpartition(".")
    if stack not in _STACKS or len(shape) != 3:
        return {}
    rows = shape[1] // len(_STACKS[stack])
    return {
        f"{experts}.{number}.{part}.weight": Location(name, (number, slice(place * rows, (place + 1) * rows)))
        for number in range(shape[0])
        for place, part in enumerate(_STACKS[stack])
    }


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
