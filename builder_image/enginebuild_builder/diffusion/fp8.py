"""FP8 for a DiT's linear layers. The model calibrates itself: it samples images, so it needs no data."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import FP8
from enginebuild_api.resources.spec import MODEL
from enginebuild_api.resources.spec.diffusion import Diffusion
from enginebuild_api.resources.spec.quantization import Calibration
from enginebuild_builder.diffusion.network import ReferenceDiT
from enginebuild_builder.diffusion.sampler import sample
from enginebuild_builder.diffusion.tensors import INPUT_SCALE, WEIGHT_SCALE, Tensors
from enginebuild_builder.modeling.codecs import as_fp8

if TYPE_CHECKING:
    from enginebuild_builder.modeling.group import Group

_STEPS = 32
_IMAGES_AT_ONCE = 4


class _Observed(ReferenceDiT):
    def __init__(self, model: Diffusion, tensors: Tensors, device: torch.device) -> None:
        super().__init__(model, tensors, device)
        self.largest: dict[str, Tensor] = {}

    def linear(self, name: str, inputs: Tensor, summed_over: "Group | None" = None) -> Tensor:
        seen = inputs.abs().max()
        self.largest[name] = torch.maximum(seen, self.largest.get(name, seen))
        return super().linear(name, inputs, summed_over)


def input_ranges(model: Diffusion, source: Tensors, settings: Calibration, device: torch.device) -> dict[str, float]:
    """The largest input of each linear layer. One sample is one image at one step."""
    network, steps = _Observed(model, source, device), max(min(settings.samples, _STEPS), 2)
    draw = torch.Generator().manual_seed(settings.seed)
    labels = torch.randint(model.classes, [math.ceil(settings.samples / steps)], generator=draw)
    for index, batch in enumerate(labels.split(_IMAGES_AT_ONCE)):
        for _ in sample(network, model, batch.tolist(), steps, settings.seed + index):
            pass
    ranges = {name: float(largest) for name, largest in network.largest.items()}
    if broken := [name for name, largest in ranges.items() if not math.isfinite(largest)]:
        message = f"in calibration, the input of {broken[0]} was not finite."
        raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Use a model that can sample.")
    return ranges


def quantized(source: Tensors, ranges: Mapping[str, float]) -> Tensors:
    """Scales are those of whole layers, so every layout has the same."""
    tensors = dict(source)
    for name, largest in ranges.items():
        weight = source[f"{name}.weight"]
        scale = _scale(float(weight.abs().max()))
        tensors[f"{name}.weight"] = as_fp8(weight.float(), scale)
        tensors |= {f"{name}.{WEIGHT_SCALE}": scale, f"{name}.{INPUT_SCALE}": _scale(largest)}
    return tensors


def _scale(largest: float) -> Tensor:
    return torch.tensor([largest / FP8.largest or 1.0])
