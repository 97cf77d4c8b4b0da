"""The reference DiT: TensorRT-LLM's network in PyTorch, on a whole model or on one rank's shard."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from enginebuild_api.resources.spec.diffusion import Diffusion
from enginebuild_builder.diffusion.tensors import FREQUENCIES, INPUT_SCALE, OUTPUT_CHANNELS, real_values
from enginebuild_builder.modeling.codecs import round_fp8, within_range

if TYPE_CHECKING:
    from enginebuild_builder.modeling.group import Group

_LONGEST_PERIOD = 10_000
_NORM_EPSILON = 1e-6
# DiT guides three of the four latent channels.
_GUIDED_CHANNELS = 3


class ReferenceDiT:
    """A Denoiser. It computes in float32, so that a difference from the source comes from the files."""

    def __init__(
        self,
        model: Diffusion,
        tensors: Mapping[str, Tensor],
        device: torch.device,
        tensor_group: "Group | None" = None,
        context_group: "Group | None" = None,
        *,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._model, self._device, self._dtype = model, device, dtype
        self._tensor_group, self._context_group = tensor_group, context_group
        self._values = {name: real_values(tensors, name).to(device) for name in tensors}

    def __call__(self, latent: Tensor, timestep: Tensor, label: Tensor) -> Tensor:
        half = latent[: len(latent) // 2].to(self._device)
        output = self._predict(torch.cat([half, half]), timestep.to(self._device), label.to(self._device))
        labelled, unlabelled = output[:, :_GUIDED_CHANNELS].chunk(2)
        guided = unlabelled + self._model.guidance_scale * (labelled - unlabelled)
        return torch.cat([torch.cat([guided, guided]), output[:, _GUIDED_CHANNELS:]], dim=1).cpu()

    def linear(self, name: str, inputs: Tensor, summed_over: "Group | None" = None) -> Tensor:
        inputs = within_range(inputs, self._dtype)
        if (scale := self._values.get(f"{name}.{INPUT_SCALE}")) is not None:
            inputs = round_fp8(inputs, scale)
        outputs = functional.linear(inputs, self._values[f"{name}.weight"])
        outputs = (summed_over.sum(outputs) if summed_over else outputs) + self._values[f"{name}.bias"]
        return within_range(outputs, self._dtype)

    def _predict(self, latent: Tensor, timestep: Tensor, label: Tensor) -> Tensor:
        model, values, patch = self._model, self._values, self._model.patch_size
        hidden = functional.conv2d(latent, values["x_embedder.proj.weight"], values["x_embedder.proj.bias"], patch)
        hidden = hidden.flatten(2).transpose(1, 2) + values["pos_embed"]
        if group := self._context_group:
            hidden = hidden.chunk(group.size, dim=1)[group.rank]
        condition = functional.silu(self._embed_time(timestep) + values["y_embedder.embedding_table.weight"][label])
        for index in range(model.layers):
            hidden = self._block(f"blocks.{index}", hidden, condition)
        shift, scale = self._modulation("final_layer", condition)
        patches = _gather(self._context_group, self.linear("final_layer.linear", _modulated(hidden, shift, scale)), 1)
        side = model.latent_size // patch
        grid = patches.reshape(-1, side, side, patch, patch, OUTPUT_CHANNELS).permute(0, 5, 1, 3, 2, 4)
        return grid.reshape(-1, OUTPUT_CHANNELS, model.latent_size, model.latent_size)

    def _embed_time(self, timestep: Tensor) -> Tensor:
        count = FREQUENCIES // 2
        frequencies = torch.exp(-math.log(_LONGEST_PERIOD) * torch.arange(count) / count)
        angles = timestep[:, None] * frequencies.to(self._device)
        waves = torch.cat([angles.cos(), angles.sin()], dim=1)
        return self.linear("t_embedder.mlp2", functional.silu(self.linear("t_embedder.mlp1", waves)))

    def _modulation(self, name: str, condition: Tensor) -> tuple[Tensor, ...]:
        whole = _gather(self._tensor_group, self.linear(f"{name}.adaLN_modulation", condition), 1)
        return whole[:, None].chunk(whole.shape[1] // self._model.hidden_size, dim=2)

    def _block(self, name: str, hidden: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self._modulation(name, condition)
        attended = self._attend(f"{name}.attn", _modulated(hidden, shift, scale))
        hidden = within_range(hidden + gate * attended, self._dtype)
        wide = self.linear(f"{name}.mlp.fc", _modulated(hidden, mlp_shift, mlp_scale))
        wide = functional.gelu(wide, approximate="tanh")
        return within_range(hidden + mlp_gate * self.linear(f"{name}.mlp.proj", wide, self._tensor_group), self._dtype)

    def _attend(self, name: str, hidden: Tensor) -> Tensor:
        head_size = self._model.hidden_size // self._model.heads
        fused = self.linear(f"{name}.qkv", hidden).unflatten(2, (3, -1, head_size))
        query, key, value = fused.permute(2, 0, 3, 1, 4)
        key, value = _gather(self._context_group, key, 2), _gather(self._context_group, value, 2)
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self.linear(f"{name}.dense", attended, self._tensor_group)


def _modulated(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(hidden, hidden.shape[-1:], eps=_NORM_EPSILON) * (1 + scale) + shift


def _gather(group: "Group | None", part: Tensor, dim: int) -> Tensor:
    if not group:
        return part
    return group.concatenate(part.movedim(dim, 0), [part.shape[dim]] * group.size).movedim(0, dim).contiguous()
