"""The float values of a weight that is stored quantized. Nothing here waits for a GPU."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.stored_forms import QuantizedWeight
from enginebuild_builder.modeling.codecs import unpack_e8m0, unpack_fp4, unpack_fp8, unpack_int4, unpack_offset


def dequantize(weight: QuantizedWeight, tensors: Mapping[str, Tensor]) -> Tensor:
    """In float32. `tensors` are by role. Of a stack of experts, those in `weight.per_expert` are one expert's."""
    rows, columns = weight.shape[:-3:-1] if weight.transposed else weight.shape[-2:]
    values = _codes(weight, tensors["weight"])[:, :columns]
    grid = (-(-rows // weight.block[0]), -(-columns // weight.block[1]))
    scales = _scales(weight, tensors).reshape(grid)
    zeros = _zero_points(weight, tensors["zero_point"], grid) if "zero_point" in tensors else None

    def spread(each: Tensor) -> Tensor:
        """To one for each row, and each column too where groups are not all alike."""
        if grid[0] not in (1, rows):
            each = each.repeat_interleave(weight.block[0], 0)[:rows]
        if "g_idx" in tensors or columns % weight.block[1]:
            each = each.index_select(1, _groups(weight, tensors.get("g_idx"), columns, values.device))
        return each[:, :, None]

    scales = spread(scales)
    grouped = values.view(rows, scales.shape[1], -1)
    if zeros is not None:
        grouped.sub_(spread(zeros))
    grouped.mul_(scales)
    if "pre_quant_scale" in tensors:
        values.mul_(tensors["pre_quant_scale"].reshape(-1))
    return (values.T if weight.transposed else values).contiguous()


def _codes(weight: QuantizedWeight, stored: Tensor) -> Tensor:
    """A new tensor."""
    match weight.codes:
        case "e4m3":
            return unpack_fp8(stored)
        case "e5m2":
            return unpack_fp8(stored, torch.float8_e5m2)
        case "e2m1" if weight.packed_rows:
            return torch.unflatten(unpack_fp4(stored), 1, (-1, 2)).transpose(1, 2).flatten(0, 1)
        case "e2m1":
            return unpack_fp4(stored)
        case "int8":
            return stored.float()
        case "int4":
            return unpack_int4(stored)
        case "offset":
            return unpack_offset(stored, weight.bits)


def _scales(weight: QuantizedWeight, tensors: Mapping[str, Tensor]) -> Tensor:
    if weight.scales != "e4m3":
        # W4A8's second scale is for its kernel, and is not a factor of the weight.
        return unpack_e8m0(tensors["scale"]) if weight.scales == "e8m0" else tensors["scale"].float()
    if "global_scale" in tensors:
        return unpack_fp8(tensors["scale"]).div_(tensors["global_scale"].reshape(()))
    return unpack_fp8(tensors["scale"]).mul_(tensors["scale_2"].reshape(()))


def _zero_points(weight: QuantizedWeight, stored: Tensor, grid: tuple[int, int]) -> Tensor:
    if stored.dtype is torch.int32:
        return unpack_offset(stored.reshape(-1, grid[1]).T, weight.bits).T[: grid[0]]
    return stored.float().reshape(grid)


def _groups(weight: QuantizedWeight, chosen: Tensor | None, columns: int, device: torch.device) -> Tensor:
    """Each column's group. GPTQ may choose them out of order, and has -1 where it did not."""
    in_order = torch.arange(columns, device=device) // weight.block[1]
    return in_order if chosen is None else torch.where(chosen < 0, in_order, chosen)
