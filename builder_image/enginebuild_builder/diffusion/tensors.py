"""A DiT's tensors: their names in its own checkpoint and in TensorRT-LLM's, their shapes, and how TP splits them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS, Diffusion

FREQUENCIES = 256
# The noise, and then its variance.
OUTPUT_CHANNELS = 2 * LATENT_CHANNELS
WEIGHT_SCALE, INPUT_SCALE = "weights_scaling_factor", "activation_scaling_factor"
FP8_TYPE = torch.float8_e4m3fn

Tensors = dict[str, Tensor]
Split = Literal["rows", "columns", "qkv"] | None


@dataclass(frozen=True)
class Parameter:
    name: str
    source_name: str
    shape: tuple[int, ...]
    split: Split = None
    # The type that FP8 gives it. Any other tensor has the build's dtype.
    fixed_type: torch.dtype | None = None

    def part(self, whole: Tensor, ranks: int, rank: int) -> Tensor:
        if self.split == "qkv":
            return torch.cat([third.chunk(ranks)[rank] for third in whole.chunk(3)])
        return whole.chunk(ranks, dim=int(self.split == "columns"))[rank] if self.split else whole


def parameters(model: Diffusion, fp8: bool) -> list[Parameter]:
    """With FP8, TensorRT-LLM quantizes every linear layer."""
    hidden, patch = model.hidden_size, model.patch_size
    shapes = {
        "x_embedder.proj.weight": (hidden, LATENT_CHANNELS, patch, patch),
        "x_embedder.proj.bias": (hidden,),
        "pos_embed": (1, model.patches, hidden),
        "y_embedder.embedding_table.weight": (model.classes + 1, hidden),
    }
    found = [Parameter(name, name, shape) for name, shape in shapes.items()]
    for name, source, rows, columns, split in _linear_layers(model):
        found += [
            Parameter(f"{name}.weight", f"{source}.weight", (rows, columns), split, FP8_TYPE if fp8 else None),
            # A layer that is split by columns adds its whole bias once, after the ranks' sum.
            Parameter(f"{name}.bias", f"{source}.bias", (rows,), None if split == "columns" else split),
        ]
        for scale in (WEIGHT_SCALE, INPUT_SCALE) if fp8 else ():
            found.append(Parameter(f"{name}.{scale}", f"{source}.{scale}", (1,), None, torch.float32))
    return found


def is_fp8(tensors: Mapping[str, Tensor]) -> bool:
    return any(name.endswith(WEIGHT_SCALE) for name in tensors)


def real_values(tensors: Mapping[str, Tensor], name: str) -> Tensor:
    """The tensor in float32, with its scale applied if it is FP8."""
    values = tensors[name].float()
    return values * tensors[name.removesuffix("weight") + WEIGHT_SCALE] if tensors[name].dtype is FP8_TYPE else values


def _linear_layers(model: Diffusion) -> Iterator[tuple[str, str, int, int, Split]]:
    hidden = model.hidden_size
    yield "t_embedder.mlp1", "t_embedder.mlp.0", hidden, FREQUENCIES, None
    yield "t_embedder.mlp2", "t_embedder.mlp.2", hidden, hidden, None
    for block in (f"blocks.{index}" for index in range(model.layers)):
        yield f"{block}.attn.qkv", f"{block}.attn.qkv", 3 * hidden, hidden, "qkv"
        yield f"{block}.attn.dense", f"{block}.attn.proj", hidden, hidden, "columns"
        yield f"{block}.mlp.fc", f"{block}.mlp.fc1", model.mlp_size, hidden, "rows"
        yield f"{block}.mlp.proj", f"{block}.mlp.fc2", hidden, model.mlp_size, "columns"
        yield f"{block}.adaLN_modulation", f"{block}.adaLN_modulation.1", 6 * hidden, hidden, "rows"
    yield "final_layer.adaLN_modulation", "final_layer.adaLN_modulation.1", 2 * hidden, hidden, "rows"
    yield "final_layer.linear", "final_layer.linear", model.patch_size**2 * OUTPUT_CHANNELS, hidden, None
