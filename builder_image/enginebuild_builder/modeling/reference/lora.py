"""One rank's part of a LoRA adapter, applied as TensorRT-LLM does: beside each stored weight, quantized or not."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.models.adapters import CONFIG_NAME, WEIGHTS_NAME, parse_tensor_name
from enginebuild_builder.modeling.codecs import within_range
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import MODULES, ROUTER, CheckpointConfig

# By PEFT's name for each module, the checkpoint's.
_MODULES = {source.rpartition(".")[2]: name for name, module in MODULES.items() for source in module.sources}
_EXPERT = re.compile(r"\.experts\.(\d+)\.")


@dataclass(frozen=True)
class _Update:
    down: Tensor
    # Scaled.
    up: Tensor
    # Where its outputs start among those of a fused module.
    column: int


# By the layer's number in its pipeline stage, and the module.
Adapter = dict[tuple[int, str], list[_Update]]


def load_adapter(folder: Path, config: CheckpointConfig, rank: int, device: torch.device) -> Adapter:
    settings, tensors = json.loads((folder / CONFIG_NAME).read_bytes()), load_file(folder / WEIGHTS_NAME)
    place, parts = config.layout.place_of(rank), config.layout.tensor
    layers = config.layout.layers_of(place.pipeline, config.num_hidden_layers)
    sizes = config.sizes(parts)
    columns = {"k_proj": sizes["queries"], "v_proj": sizes["queries"] + sizes["keys"]}
    of_expert = {source: part for part, source in config.expert_sources[1].items()}
    adapter: Adapter = {}
    for name, down in tensors.items():
        found = parse_tensor_name(name)
        if not found or found.matrix != "A" or found.layer not in layers:
            continue
        up = tensors[name.replace(".lora_A.", ".lora_B.")]
        scale = settings["lora_alpha"] / (math.sqrt(len(down)) if settings.get("use_rslora") else len(down))
        if expert := _EXPERT.search(name):
            if int(expert[1]) not in config.experts_of(place.tensor):
                continue
            module = f"mlp.experts.{expert[1]}.{of_expert[found.module]}"
            if module.endswith(".down"):
                down = config.expert_part(down, place.tensor, axis=1)
            else:
                up = config.expert_part(up, place.tensor)
        elif found.module == "gate":
            module = ROUTER
        elif MODULES[module := _MODULES[found.module]].axis == 1:
            down = down.chunk(parts, dim=1)[place.tensor]
        else:
            pieces = min(parts, config.num_key_value_heads) if found.module in columns else parts
            up = up.chunk(pieces)[place.tensor * pieces // parts]
        update = _Update(down.to(device).float(), up.to(device).float() * scale, columns.get(found.module, 0))
        adapter.setdefault((found.layer - layers.start, module), []).append(update)
    return adapter


def add_updates(
    outputs: Tensor,
    inputs: Tensor,
    where: tuple[int, str],
    adapters: Sequence[tuple[slice, Adapter]],
    tensor: Group,
    dtype: torch.dtype,
) -> Tensor:
    """A module's outputs, with each adapter applied to its own rows."""
    if not any(where in adapter for _, adapter in adapters):
        return outputs
    change = torch.zeros_like(outputs)
    for rows, adapter in adapters:
        change[rows] = updates_to(inputs[rows], adapter, where, outputs.shape[1], dtype)
    return within_range(outputs + (tensor.sum(change) if MODULES[where[1]].axis == 1 else change), dtype)


def updates_to(inputs: Tensor, adapter: Adapter, where: tuple[int, str], width: int, dtype: torch.dtype) -> Tensor:
    """What one adapter adds to this rank's outputs of a module."""
    change = inputs.new_zeros(len(inputs), width)
    for update in adapter.get(where, ()):
        narrow = within_range(inputs @ within_range(update.down, dtype).T, dtype)
        change[:, update.column : update.column + len(update.up)] = narrow @ within_range(update.up, dtype).T
    return change
