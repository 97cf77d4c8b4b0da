"""How one quantized weight's codes and scales are laid out, told from their types and shapes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import NVFP4_BLOCK, TILE
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, STORED_TYPES, StoredTensor
from enginebuild_builder.checkpoint.stored_description import StoredDescription

# An `offset` code is an integer plus half its range, packed along a row into 32-bit words.
Codes = Literal["e4m3", "e5m2", "e2m1", "int8", "int4", "offset"]
Scales = Literal["float", "e4m3", "e8m0"]
Pair = tuple[int, int]

_FP8: dict[str, Codes] = {"F8_E4M3": "e4m3", "F8_E5M2": "e5m2"}
_BYTES = ("U8", "I8")
_MX_BLOCK = 32
_WORD_BITS = 32
_PACKED_BITS = (2, 4, 8)


@dataclass(frozen=True)
class QuantizedWeight:
    # Of the float tensor that it stands for.
    shape: tuple[int, ...]
    # The stored tensors' names, by role. There is always a `weight` and a `scale`.
    parts: Mapping[str, str]
    # In a stack of experts, the roles whose first axis counts them.
    per_expert: Collection[str]
    codes: Codes
    bits: int
    scales: Scales
    # The rows and columns that share a scale. Those at the matrix's edges may be fewer.
    block: Pair
    # Whether the float matrix is the transpose of the stored one.
    transposed: bool
    # Whether a byte's two codes are of neighbouring rows, and not columns.
    packed_rows: bool


class _Matrix(NamedTuple):
    """One matrix of a weight, as it is stored but with its codes unpacked."""

    shape: Pair
    codes: Codes
    bits: int
    # Those that its scales may cover, the likeliest first.
    blocks: list[Pair]
    packed_rows: bool = False


def laid_out(
    parts: Mapping[str, str], stored: Mapping[str, StoredTensor], description: StoredDescription
) -> QuantizedWeight:
    name, tensors = parts["weight"], {role: stored[part] for role, part in parts.items()}
    weight, in_blocks = tensors["weight"], name.endswith("_blocks")
    shape = (*weight.shape[:-2], math.prod(weight.shape[-2:])) if in_blocks else weight.shape
    if len(shape) not in (2, 3) or 0 in shape:
        raise unsupported(name, weight)
    if "scale" not in parts:
        raise corrupt(f"{name} is of type {weight.dtype}, and so is quantized, but has no scale")
    stack = shape[:-2]
    per_expert = frozenset(role for role, tensor in tensors.items() if stack and tensor.shape[:1] == stack)
    shapes = {role: tensor.shape[role in per_expert :] for role, tensor in tensors.items()}
    scales = _scale_type(parts, tensors["scale"])
    # ModelOpt's tiles have an axis of one after each of their own.
    grid = shapes["scale"][::2] if shapes["scale"][1::2] == (1, 1) else shapes["scale"]
    if weight.dtype == "I32" and name.endswith("_packed"):
        matrix = _in_words(parts, tensors, grid, description)
    else:
        matrix = _in_bytes(parts, weight, (shape[-2], shape[-1]), grid, scales, description)
    if (block := next((each for each in matrix.blocks if _covers(grid, each, matrix.shape)), None)) is None:
        raise _misshapen(parts, tensors, "scale")
    _check_other_parts(parts, tensors, shapes, matrix, scales)
    plain = (*stack, *(matrix.shape[::-1] if in_blocks else matrix.shape))
    return QuantizedWeight(
        plain, parts, per_expert, matrix.codes, matrix.bits, scales, block, in_blocks, matrix.packed_rows
    )


def corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{problem}.", "Copy the whole model again, or export it again.")


def _scale_type(parts: Mapping[str, str], scale: StoredTensor) -> Scales:
    if scale.dtype in FLOAT_TYPES:
        return "float"
    if scale.dtype == "F8_E4M3" or (scale.dtype in _BYTES and "scale_2" in parts):
        return "e4m3"
    if scale.dtype in ("F8_E8M0", "U8"):
        return "e8m0"
    raise unsupported(parts["scale"], scale)


def _in_bytes(
    parts: Mapping[str, str],
    weight: StoredTensor,
    shape: Pair,
    grid: tuple[int, ...],
    scales: Scales,
    description: StoredDescription,
) -> _Matrix:
    rows, columns = shape
    # The names of `quant_method: fp8`, which has no integers, and no scales for rows or groups.
    tiled = parts["scale"].endswith(("_scale_inv", ".scale"))
    # ModelOpt's stacks have a column for each output.
    by_column = len(weight.shape) == 3 and parts["scale"].endswith("_proj_weight_scale")
    if weight.dtype in _FP8:
        if tiled:
            return _Matrix(shape, _FP8[weight.dtype], 8, description.tiles or [(TILE, TILE), shape])
        blocks = [(1, _MX_BLOCK)] if scales == "e8m0" else _blocks(shape, grid, description)
        return _Matrix(shape, _FP8[weight.dtype], 8, [(rows, 1), *blocks] if by_column else blocks)
    if weight.dtype not in _BYTES:
        raise unsupported(parts["weight"], weight)
    if tiled or scales != "float":
        sizes = (NVFP4_BLOCK, _MX_BLOCK) if scales == "e4m3" else (_MX_BLOCK,)
        if by_column and grid[-1:] == (columns,):
            return _Matrix((2 * rows, columns), "e2m1", 4, [(size, 1) for size in sizes], packed_rows=True)
        return _Matrix((rows, 2 * columns), "e2m1", 4, [(1, size) for size in sizes])
    if weight.dtype == "U8" or grid[:1] == (2 * rows,):
        return _Matrix((2 * rows, columns), "int4", 4, _groups(columns, grid, description), packed_rows=True)
    return _Matrix(shape, "int8", 8, _blocks(shape, grid, description))


def _in_words(
    parts: Mapping[str, str], tensors: Mapping[str, StoredTensor], grid: tuple[int, ...], description: StoredDescription
) -> _Matrix:
    """The words tell neither the bits nor the width. Groups mostly do, which saves a read for each weight."""
    (rows, words), groups = tensors["weight"].shape[-2:], grid[-1] if len(grid) == 2 else 1

    def fits(bits: int, columns: int) -> bool:
        return -(-columns * bits // _WORD_BITS) == words

    ways = {(bits, size * groups) for bits, size in description.integers if size and fits(bits, size * groups)}
    if len(ways) != 1 or groups == 1:
        if "shape" not in parts:
            raise corrupt(f"{parts['weight']} has no weight_shape")
        columns = _last_number(parts["shape"], tensors["shape"])
        declared = {bits for bits, _ in description.integers} or _PACKED_BITS
        if len(ways := {(bits, columns) for bits in declared if fits(bits, columns)}) != 1:
            raise corrupt(f"{parts['weight']} has {words} words to a row, which does not fit its {columns} columns")
    bits, columns = ways.pop()
    if bits not in _PACKED_BITS:
        message = f"{parts['weight']} holds {bits}-bit integers, and only those of 2, 4 and 8 bits are read."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use the model's original weights.")
    return _Matrix((rows, columns), "offset", bits, _blocks((rows, columns), grid, description))


def _blocks(shape: Pair, grid: tuple[int, ...], description: StoredDescription) -> list[Pair]:
    return [shape, *_groups(shape[1], grid, description), *(description.tiles or [(TILE, TILE)])]


def _groups(columns: int, grid: tuple[int, ...], description: StoredDescription) -> list[Pair]:
    even = [columns // grid[1]] if len(grid) == 2 and grid[1] and columns % grid[1] == 0 else []
    return [(1, size) for size in (columns, *(description.groups or even))]


def _covers(grid: tuple[int, ...], block: Pair, shape: Pair) -> bool:
    """Axes of one may be left out of a scale's shape, or added to that of a single number."""
    needed = (-(-shape[0] // block[0]), -(-shape[1] // block[1]))
    return grid == needed or (math.prod(grid) == math.prod(needed) and 1 in needed and len(grid) != 2)


def _check_other_parts(
    parts: Mapping[str, str],
    tensors: Mapping[str, StoredTensor],
    shapes: Mapping[str, tuple[int, ...]],
    matrix: _Matrix,
    scales: Scales,
) -> None:
    if scales == "e4m3" and not {"scale_2", "global_scale"} & parts.keys():
        raise corrupt(f"{parts['weight']} has FP8 scales, but no weight_scale_2 or weight_global_scale for them")
    columns = matrix.shape[1]
    sizes = {"scale_2": 1, "global_scale": 1, "g_idx": columns, "pre_quant_scale": columns}
    if "zero_point" in parts:
        rows, *others = shapes["scale"] or (1,)
        in_words = tensors["zero_point"].dtype == "I32"
        sizes["zero_point"] = math.prod(others) * (-(-rows * matrix.bits // _WORD_BITS) if in_words else rows)
    for role in sizes.keys() & parts.keys():
        if math.prod(shapes[role]) != sizes[role]:
            raise _misshapen(parts, tensors, role)


def _last_number(name: str, tensor: StoredTensor) -> int:
    if tensor.dtype not in ("I32", "I64") or not tensor.size:
        raise unsupported(name, tensor)
    dtype = STORED_TYPES[tensor.dtype]
    return int(np.fromfile(tensor.path, dtype, 1, offset=tensor.offset + tensor.size - dtype.itemsize)[0])


def _misshapen(parts: Mapping[str, str], tensors: Mapping[str, StoredTensor], role: str) -> BuildError:
    return corrupt(
        f"{parts[role]} has the shape {list(tensors[role].shape)}, which does not fit "
        f"{parts['weight']}, of type {tensors['weight'].dtype} and shape {list(tensors['weight'].shape)}"
    )


def unsupported(name: str, tensor: StoredTensor) -> BuildError:
    found = f"{name} in {tensor.path.name} is of type {tensor.dtype} and shape {list(tensor.shape)}"
    message = f"{found}, a quantized form that is not read."
    return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use the model's original weights.")
