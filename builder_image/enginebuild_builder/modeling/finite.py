"""Refuses values that are damaged, or too large for the build's type."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import Dtype


def require_finite(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not torch.stack(tensor.aminmax()).isfinite().all():
            raise not_finite(f"{name} has infinite or undefined values.")


def cast_finite(name: str, tensor: Tensor, dtype: Dtype) -> Tensor:
    if tensor.is_floating_point() and tensor.dtype != getattr(torch, dtype):
        require_finite({name: (tensor := tensor.to(getattr(torch, dtype)))})
    return tensor


def not_finite(message: str) -> BuildError:
    remedy = "If the type is float16, set it to bfloat16. Otherwise the model's weights are damaged."
    return BuildError(Reason.INVALID_SPEC, "spec.dtype", message, remedy)
