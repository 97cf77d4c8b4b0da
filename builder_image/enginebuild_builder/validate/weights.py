"""Compares each tensor of a shard with the source.

This shares no naming or slicing with the converter: a mistake that both made would pass.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_builder.as_llama import internlm2_shape, llama_tensors
from enginebuild_builder.hf_checkpoint import stored_tensors
from enginebuild_builder.runtime.checkpoint import EMBEDDING, FINAL_NORM, HEAD, CheckpointConfig

# A layer's modules: the source's name, and the axis that tensor parallelism splits.
_MODULES = {
    "input_layernorm": ("input_layernorm", None),
    "post_layernorm": ("post_attention_layernorm", None),
    "attention.dense": ("self_attn.o_proj", 1),
    "mlp.fc": ("mlp.gate_proj", 0),
    "mlp.gate": ("mlp.up_proj", 0),
    "mlp.proj": ("mlp.down_proj", 1),
}


def map_source(folder: Path) -> dict[str, Tensor]:
    """Every tensor of a Hugging Face folder, mapped into memory. Only the parts that are used are read."""
    files = {tensor.path for tensor in stored_tensors(folder).values()}
    tensors = {name: tensor for file in files for name, tensor in load_file(file).items()}
    return llama_tensors(tensors, shape) if (shape := internlm2_shape(folder)) else tensors


def worst_tensor(
    shard: Mapping[str, Tensor], source: Mapping[str, Tensor], config: CheckpointConfig, rank: int, tied: bool
) -> tuple[float, str]:
    """The largest relative error in a rank's shard, and the tensor that has it."""
    parts = _SourceParts(source, config, rank, tied)
    return max((_relative_error(tensor, parts.expected(name)), name) for name, tensor in shard.items())


def _relative_error(found: Tensor, source: Tensor) -> float:
    """Frobenius error against the source cast to the same type, without vocabulary padding. NaN counts as infinite."""
    found, source = found[: len(source)], source.to(found.dtype)
    if torch.equal(found, source):
        return 0.0 if not found.numel() or all(map(math.isfinite, found.aminmax())) else math.inf
    source = source.float()
    error = float((found.float() - source).norm()) / (float(source.norm()) or 1.0)
    return math.inf if math.isnan(error) else error


class _SourceParts:
    def __init__(self, source: Mapping[str, Tensor], config: CheckpointConfig, rank: int, tied: bool) -> None:
        place = config.layout.place_of(rank)
        self._source, self._config, self._tied = source, config, tied
        self._part, self._parts = place.tensor, config.layout.tensor
        self._layers = config.layout.layers_of(place.pipeline, config.num_hidden_layers)

    def expected(self, name: str) -> Tensor:
        if name == FINAL_NORM:
            return self._source["model.norm.weight"]
        if name in (EMBEDDING, f"{HEAD}.weight"):
            return self._vocabulary(name)
        _, _, index, rest = name.split(".", 3)
        module, _, kind = rest.rpartition(".")
        layer = f"model.layers.{self._layers[int(index)]}"
        if module == "attention.qkv":
            return torch.cat([self._heads(self._source[f"{layer}.self_attn.{part}_proj.{kind}"]) for part in "qkv"])
        source_module, axis = _MODULES[module]
        whole = self._source[f"{layer}.{source_module}.{kind}"]
        # The bias of a layer that is split by its inputs is whole on every rank.
        return whole if axis is None or axis >= whole.dim() else whole.chunk(self._parts, axis)[self._part]

    def _vocabulary(self, name: str) -> Tensor:
        whole = self._source["model.embed_tokens.weight" if name == EMBEDDING or self._tied else "lm_head.weight"]
        if name == EMBEDDING and not self._config.use_parallel_embedding:
            return whole
        rows = self._config.per_rank(len(whole))
        return whole[self._part * rows : (self._part + 1) * rows]

    def _heads(self, whole: Tensor) -> Tensor:
        """This rank's heads. With fewer heads than ranks, neighbours hold the same one."""
        pieces = min(len(whole) // self._config.head_size, self._parts)
        return whole.chunk(pieces)[self._part * pieces // self._parts]
