"""From the tokens that were sampled to those on which each matrix is rounded, and those that judge the rounding."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_builder.modeling.experts import Experts, Routed, Stage
from enginebuild_builder.quantize.four_bits import Tokens

# The last of a sample's tokens, so that they come from rows of their own.
_HELD_OUT_SHARE = 8
# Each expert gets this many times an even share of the routed tokens, and at least so many.
_EVEN_SHARES, _FEWEST_TOKENS = 1.5, 64


def tokens_of(sample: Tensor) -> Tokens:
    return Tokens(*(sample[None, part] for part in _parts(len(sample))))


def expert_tokens(experts: Experts, group: Mapping[int, list[Tensor]], sample: Routed) -> dict[Stage, Tokens]:
    """An expert's own tokens count by the weight that the router gives its answer.

    One that has few is filled up with other tokens, which count less. So one that none reached is rounded for text too.
    """
    inputs, inner = [], []
    for part in _parts(len(sample.inputs)):
        own, shares = _chosen(Routed(*(each[part] for each in sample)), list(group), experts.number)
        inner.append(experts.inner(group, own).mul_(shares))
        inputs.append(own.mul_(shares))
    return {"in": Tokens(*inputs), "out": Tokens(*inner)}


def _chosen(routed: Routed, numbers: list[int], experts: int) -> tuple[Tensor, Tensor]:
    shares = routed.shares.float().abs()
    by_expert = shares.new_zeros(len(shares), experts).scatter_(1, routed.chosen.long(), shares).T[numbers]
    count = max(int(_EVEN_SHARES * routed.chosen.numel() / experts), _FEWEST_TOKENS)
    own, tokens = (each[:, :count] for each in by_expert.sort(descending=True, stable=True))
    return routed.inputs[tokens], torch.where(own > 0, own, shares.mean() / 2)[..., None]


def _parts(tokens: int) -> tuple[slice, slice]:
    """A single token has to serve for both."""
    first = tokens - max(tokens // _HELD_OUT_SHARE, 1)
    return slice(max(first, 1)), slice(first, None)
