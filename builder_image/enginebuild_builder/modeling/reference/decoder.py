"""One rank's part of a decoder layer, over the tokens of several sequences packed end to end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.codecs import within_range
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import CheckpointConfig
from enginebuild_builder.modeling.reference.experts import Experts
from enginebuild_builder.modeling.reference.linear import Linear, Weights
from enginebuild_builder.modeling.reference.lora import Adapter, add_updates
from enginebuild_builder.modeling.reference.rank_files import layer_prefix
from enginebuild_builder.modeling.reference.rope import rotate

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "swiglu": functional.silu,
    "swish": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
}


@dataclass
class KVCache:
    """One sequence's keys and values on this rank: for each layer, [token, 2 x KV heads, head_size]."""

    length: int = 0
    layers: dict[int, Tensor] = field(default_factory=dict)

    def extend(self, layer: int, new: Tensor) -> Tensor:
        self.layers[layer] = torch.cat([self.layers[layer], new]) if self.length else new
        return self.layers[layer]

    def prefix(self, length: int) -> "KVCache":
        """A cache of the first tokens, which shares their memory and grows on its own."""
        return KVCache(length, {layer: seen[:length] for layer, seen in self.layers.items()})


@dataclass(frozen=True)
class Step:
    """The new tokens of one forward pass. Context-parallel ranks each take a run of them."""

    caches: list[KVCache]
    # Each sequence's tokens, among the packed ones.
    spans: list[range]
    context: Group
    # How many tokens each context-parallel rank takes, and which this one does.
    shares: list[int]
    mine: range
    rope_table: Tensor
    window: int | None
    # The rows of `mine` that each adapter applies to.
    adapters: list[tuple[slice, Adapter]]
    # Each layer with experts adds those that it chose for `mine`.
    routing: list[Tensor] = field(default_factory=list)


class DecoderLayer:
    def __init__(self, config: CheckpointConfig, weights: Weights, index: int, tensor: Group) -> None:
        prefix = layer_prefix(index)
        self._config, self._index, self._tensor = config, index, tensor
        self._activation = activation_of(config)
        self._input_norm = weights.tensors[f"{prefix}.input_layernorm.weight"]
        self._post_norm = weights.tensors[f"{prefix}.post_layernorm.weight"]
        self._qkv = Linear(weights, f"{prefix}.attention.qkv")
        self._head_norms = [
            weights.tensors[f"{prefix}.attention.{part}_layernorm.weight"] for part in "qk" * config.head_norms
        ]
        self._as_cached = weights.cache_rounding(f"{prefix}.attention")
        self._dense = Linear(weights, f"{prefix}.attention.dense", summed_over=tensor)
        self._experts = None if config.dense else Experts(config, weights, index, tensor, self._activation)
        if config.dense:
            self._fc = Linear(weights, f"{prefix}.mlp.fc")
            self._gate = Linear(weights, f"{prefix}.mlp.gate")
            self._proj = Linear(weights, f"{prefix}.mlp.proj", summed_over=tensor)

    def __call__(self, hidden: Tensor, step: Step) -> Tensor:
        attended = self._attention(rms_norm(hidden, self._input_norm, self._config), step)
        hidden = hidden + self._adapted(self._dense, "attention.dense", attended, step)
        normed = rms_norm(hidden, self._post_norm, self._config)
        if self._experts:
            output, chosen = self._experts(normed, step.adapters)
            step.routing.append(chosen)
            return hidden + output
        inner = self._activation(self._adapted(self._fc, "mlp.fc", normed, step))
        inner = inner * self._adapted(self._gate, "mlp.gate", normed, step)
        return hidden + self._adapted(self._proj, "mlp.proj", inner, step)

    def _adapted(self, linear: Linear, module: str, inputs: Tensor, step: Step) -> Tensor:
        outputs, dtype = linear(inputs), self._config.torch_dtype
        return add_updates(outputs, inputs, (self._index, module), step.adapters, self._tensor, dtype)

    def _attention(self, normed: Tensor, step: Step) -> Tensor:
        config = self._config
        heads, kv_heads = config.per_rank(config.num_attention_heads), config.per_rank(config.num_key_value_heads)
        qkv = self._adapted(self._qkv, "attention.qkv", normed, step).unflatten(1, (-1, config.head_size))
        for part, weight in zip(qkv.split([heads, kv_heads, kv_heads], dim=1), self._head_norms, strict=False):
            part.copy_(within_range(rms_norm(part, weight, config), config.torch_dtype))
        rotated = rotate(qkv[:, : heads + kv_heads], step.rope_table)
        qkv[:, : heads + kv_heads] = within_range(rotated, config.torch_dtype)
        # Sharing keys and values, rather than trading tokens for heads, works for any number of heads.
        keys_values = step.context.concatenate(self._as_cached(qkv[:, heads:].contiguous()), step.shares)
        output = torch.empty_like(qkv[:, :heads])
        for cache, span in zip(step.caches, step.spans, strict=True):
            seen = cache.extend(self._index, keys_values[span.start : span.stop])
            start, stop = max(span.start, step.mine.start), min(span.stop, step.mine.stop)
            if start < stop:
                rows = slice(start - step.mine.start, stop - step.mine.start)
                output[rows] = _attend(qkv[rows, :heads], seen[: cache.length + stop - span.start], step.window)
        return output.flatten(1)


def _attend(queries: Tensor, keys_values: Tensor, window: int | None) -> Tensor:
    """Causal attention for queries that are the last of the tokens in `keys_values`."""
    earlier, mask = len(keys_values) - len(queries), None
    # The newest token sees all the others, unless they fill more than the window.
    if len(queries) > 1 or (window and earlier >= window):
        mask = torch.ones(len(queries), len(keys_values), dtype=torch.bool, device=queries.device).tril(earlier)
        mask = mask.triu(earlier - window + 1) if window else mask
    keys, values = keys_values.transpose(0, 1)[None].chunk(2, dim=1)
    output = functional.scaled_dot_product_attention(queries.transpose(0, 1)[None], keys, values, mask, enable_gqa=True)
    return output[0].transpose(0, 1)


def rms_norm(hidden: Tensor, weight: Tensor, config: CheckpointConfig) -> Tensor:
    """Every value of the residual stream passes here."""
    hidden = within_range(hidden, config.torch_dtype)
    return functional.rms_norm(hidden, weight.shape, weight.float(), config.norm_epsilon)


def activation_of(config: CheckpointConfig) -> Callable[[Tensor], Tensor]:
    if config.hidden_act not in ACTIVATIONS:
        raise ArtifactError(f"config.json: the reference runtime has no hidden_act {config.hidden_act!r}")
    return ACTIVATIONS[config.hidden_act]
