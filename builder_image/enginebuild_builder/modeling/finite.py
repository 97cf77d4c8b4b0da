"""Refuses values that are damaged, or too large for the build's type."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason


def require_finite(tensors: Mapping[str, Tensor]) -> None:
    """The device is waited for once."""
    ranges = {name: torch.stack(each.aminmax()) for name, each in tensors.items() if each.is_floating_point()}
    verdicts = torch.stack([each.isfinite().all() for each in ranges.values()]).tolist() if ranges else []
    if not all(verdicts):
        raise not_finite(f"{list(ranges)[verdicts.index(False)]} has infinite or undefined values.")


def cast_finite(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.is_floating_point() and tensor.dtype != dtype:
        require_finite({name: (tensor := tensor.to(dtype))})
    return tensor


def not_finite(message: str) -> BuildError:
    remedy = "If the type is float16, set it to bfloat16. Otherwise the model's weights are damaged."
    return BuildError(Reason.INVALID_SPEC, "spec.dtype", message, remedy)
