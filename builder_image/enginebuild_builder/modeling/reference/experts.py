"""One rank's part of a layer's experts. Every tensor-parallel rank routes all tokens, and their outputs are summed."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from enginebuild_builder.modeling.codecs import within_range
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import ROUTER, STACKS, CheckpointConfig
from enginebuild_builder.modeling.reference.linear import Linear, Weights
from enginebuild_builder.modeling.reference.lora import Adapter, updates_to
from enginebuild_builder.modeling.reference.rank_files import SHARED_BY_EXPERTS, layer_prefix


def experts_apart(shard: Mapping[str, Tensor], config: CheckpointConfig, rank: int) -> dict[str, Tensor]:
    """A shard, with views of its stacks as linear layers: `mlp.experts.N.up`, by the number N in the whole model."""
    numbers, tensors = config.experts_of(config.layout.place_of(rank).tensor), {}
    for name, tensor in shard.items():
        module, _, kind = name.rpartition(".")
        mlp, _, stack = module.rpartition(".")
        if not numbers or stack not in STACKS:
            tensors[name] = tensor
            continue
        parts = STACKS[stack]
        for place, number in enumerate(numbers):
            own = tensor if kind in SHARED_BY_EXPERTS else tensor[place]
            pieces = own.chunk(len(parts)) if own.dim() == 2 else [own] * len(parts)
            tensors |= {f"{mlp}.experts.{number}.{part}.{kind}": each for part, each in zip(parts, pieces, strict=True)}
    return tensors


class Experts:
    def __init__(
        self,
        config: CheckpointConfig,
        weights: Weights,
        index: int,
        tensor: Group,
        activation: Callable[[Tensor], Tensor],
    ) -> None:
        self._config, self._index, self._tensor, self._activation = config, index, tensor, activation
        self._numbers, prefix = config.experts_of(tensor.rank), layer_prefix(index)
        self._router = weights.product(f"{prefix}.{ROUTER}")
        names = (f"mlp.experts.{number}.{part}" for number in self._numbers for part in ("gate", "up", "down"))
        self._linears = {name: Linear(weights, f"{prefix}.{name}") for name in names}

    def __call__(self, normed: Tensor, adapters: list[tuple[slice, Adapter]]) -> tuple[Tensor, Tensor]:
        """The output, and each token's experts."""
        moe, dtype = self._config.moe, self._config.torch_dtype
        normed = within_range(normed, dtype)
        logits = self._router(normed)
        for rows, adapter in adapters:
            logits[rows] += updates_to(normed[rows], adapter, (self._index, ROUTER), logits.shape[1], dtype)
        shares, chosen = logits.softmax(-1).topk(moe.top_k)
        if moe.normalization_mode:
            shares = shares / shares.sum(-1, keepdim=True)
        counts = chosen.flatten().bincount(minlength=moe.num_experts).tolist()
        choices, output = chosen.flatten().argsort(stable=True).split(counts), torch.zeros_like(normed)
        for number in (number for number in self._numbers if counts[number]):
            tokens = choices[number] // moe.top_k
            own = [((tokens >= rows.start) & (tokens < rows.stop), adapter) for rows, adapter in adapters]
            result = self._expert(f"mlp.experts.{number}", normed[tokens], own)
            output[tokens] += result * shares.flatten()[choices[number], None]
        return self._tensor.sum(within_range(output, dtype)), chosen

    def _expert(self, name: str, inputs: Tensor, adapters: list[tuple[Tensor, Adapter]]) -> Tensor:
        def linear(part: str, inputs: Tensor) -> Tensor:
            outputs, where = self._linears[f"{name}.{part}"](inputs), (self._index, f"{name}.{part}")
            for rows, adapter in adapters:
                outputs[rows] += updates_to(inputs[rows], adapter, where, outputs.shape[1], self._config.torch_dtype)
            return outputs

        return linear("down", self._activation(linear("gate", inputs)) * linear("up", inputs))
