"""Refuses weights that are damaged, or too large for the build's type."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason


def require_finite(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not torch.stack(tensor.aminmax()).isfinite().all():
            remedy = "If the type is float16, set it to bfloat16. Otherwise the model's weights are damaged."
            raise BuildError(Reason.INVALID_SPEC, "spec.dtype", f"{name} has infinite or undefined values.", remedy)
