"""Reads the quantized experts that a PyTorchCheckpoint keeps stacked, as [experts, inputs, outputs]."""

from collections.abc import Collection, Iterator, Mapping
from itertools import product

from torch import Tensor

from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.checkpoint.experts import EXPERT
from enginebuild_builder.modeling.quantized import HUGGING_FACE

_STACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


def with_experts_apart(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each matrix with its own scales."""
    tensors = dict(stored)
    for stack in _quantized_stacks(tensors):
        experts, _, kind = stack.rpartition(".")
        parts = {"weight": stack} | {part: f"{stack}_{part}" for part in HUGGING_FACE}
        stacked = {part: tensors.pop(name) for part, name in parts.items() if name in tensors}
        for (place, matrix), expert in product(enumerate(_STACKED[kind]), range(len(stacked["weight"]))):
            for part, whole in stacked.items():
                if whole.dim() == 3 and len(whole) != len(stacked["weight"]):
                    raise ArtifactError(f"{parts[part]} has {len(whole)} experts, not {len(stacked['weight'])}")
                own = whole[expert].T.chunk(len(_STACKED[kind]))[place] if whole.dim() == 3 else whole
                tensors[f"{experts}.{expert}.{matrix}.{part}"] = own
    return tensors


def stacking_problems(names: Collection[str], stacked: bool) -> Iterator[str]:
    """`stacked` is how the architecture's loader reads quantized experts."""
    apart = (name for name in names if EXPERT.fullmatch(name.rpartition(".")[0]))
    if wrong := min(apart if stacked else _quantized_stacks(names), default=None):
        yield f"the loader reads experts {'stacked' if stacked else 'one by one'}, and not as in {wrong}"


def _quantized_stacks(names: Collection[str]) -> list[str]:
    return [name for name in names if name.rpartition(".")[2] in _STACKED and f"{name}_{HUGGING_FACE.scale}" in names]
