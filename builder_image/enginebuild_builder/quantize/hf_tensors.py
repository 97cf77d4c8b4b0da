"""Quantized modules under the names that TensorRT-LLM's PyTorch backend reads."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.experts import EXPERT, StoredExperts
from enginebuild_builder.quantize.linear import QuantizedLinear


def named(linears: Mapping[str, QuantizedLinear]) -> dict[str, Tensor]:
    tensors = {}
    for module, linear in linears.items():
        for kind, each in vars(linear).items():
            if each is not None and each.ndim == 4 and EXPERT.fullmatch(module):
                tensors[f"{module}.weight_scale_inv"] = each[:, 0, :, 0]
            elif each is not None:
                tensors[f"{module}.{kind}"] = each.squeeze() if each.ndim == 1 else each
    return tensors


def stacked(experts: StoredExperts, groups: Iterable[Mapping[str, QuantizedLinear]]) -> dict[str, Tensor]:
    """On the host, as [experts, inputs, outputs]. A scale that is one number serves the whole stack."""
    tensors: dict[str, Tensor] = {}
    for module, linear in (each for group in groups for each in group.items()):
        expert, matrix = module.split(".")[-2:]
        parts = ["down_proj"] if matrix == "down_proj" else ["gate_proj", "up_proj"]
        stack = f"{experts.module}.{'down_proj' if matrix == 'down_proj' else 'gate_up_proj'}"
        for kind, each in vars(linear).items():
            name = stack if kind == "weight" else f"{stack}_{kind}"
            if each is not None and each.ndim < 2:
                tensors.setdefault(name, each.squeeze())
            elif each is not None:
                if name not in tensors:
                    tensors[name] = torch.empty(experts.number, each.shape[1], len(parts) * len(each), dtype=each.dtype)
                tensors[name][int(expert)].chunk(len(parts), dim=1)[parts.index(matrix)].copy_(each.T)
    return tensors


def cache_scales(attention: str, scales: Tensor) -> dict[str, Tensor]:
    return {f"{attention}.k_proj.k_scale": scales[0], f"{attention}.v_proj.v_scale": scales[1]}
