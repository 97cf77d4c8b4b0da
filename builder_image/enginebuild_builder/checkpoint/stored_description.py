"""What a model's own files say of how it is quantized."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from enginebuild_builder.checkpoint.header import damaged
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANT_CONFIG_NAME


class StoredDescription:
    """The files are read when they are first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def settings(self) -> list[dict[str, Any]]:
        """Every object in the descriptions, however deep."""
        config = self._read(CONFIG_NAME)
        described = [each.get("quantization_config") for each in _objects(config)]
        return [each for top in (*described, self._read(QUANT_CONFIG_NAME)) for each in _objects(top)]

    @cached_property
    def tiles(self) -> list[tuple[int, int]]:
        """The rows and columns that share a scale."""
        sizes = (each.get("weight_block_size") or each.get("block_structure") for each in self.settings)
        pairs = (size for size in sizes if isinstance(size, list) and len(size) == 2 and all(map(_is_count, size)))
        return sorted({(rows, columns) for rows, columns in pairs})

    @cached_property
    def groups(self) -> list[int]:
        """The columns of one row that share a scale."""
        return sorted({each["group_size"] for each in self.settings if _is_count(each.get("group_size"))})

    @cached_property
    def integers(self) -> set[tuple[int, int | None]]:
        """compressed-tensors' integer weights: their bits, and their group's size if they have groups."""
        weights = (each["weights"] for each in self.settings if isinstance(each.get("weights"), dict))
        return {
            (each["num_bits"], each["group_size"] if _is_count(each.get("group_size")) else None)
            for each in weights
            if each.get("type", "int") == "int" and _is_count(each.get("num_bits"))
        }

    def _read(self, name: str) -> object:
        try:
            return json.loads((self._folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError):
            raise damaged(self._folder / name, "is not JSON") from None


def _objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, Mapping):
        yield dict(value)
        for each in value.values():
            yield from _objects(each)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0
