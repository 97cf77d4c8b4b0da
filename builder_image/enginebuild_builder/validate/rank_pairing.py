"""Which of the source's tensors each of a rank file's stands for. It shares no slicing with the converters."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_builder.modeling.quantized import RANK_FILES
from enginebuild_builder.modeling.reference.config import (
    MODULES,
    ROUTER,
    SOURCE_EMBEDDING,
    SOURCE_HEAD,
    SOURCE_NORM,
    CheckpointConfig,
    RuntimeModule,
)
from enginebuild_builder.modeling.reference.experts import experts_apart
from enginebuild_builder.modeling.reference.rank_files import EMBEDDING, FINAL_NORM, HEAD, shard_name
from enginebuild_builder.validate.pairing import InputSite, Pairing

_EXPERT = re.compile(r"\.experts\.(\d+)\.(\w+)$")


def native_inputs(layers: int) -> dict[str, InputSite]:
    return {
        f"{layer}.{source}": InputSite(f"{layer}.{module.norm}", f"{layer}.{module.norm}")
        for layer in (f"model.layers.{index}" for index in range(layers))
        for module in MODULES.values()
        if module.norm
        for source in module.sources
    }


class RankFilePairing(Pairing):
    names = RANK_FILES

    def __init__(
        self, shard: Mapping[str, Tensor], source: Mapping[str, Tensor], config: CheckpointConfig, rank: int, tied: bool
    ) -> None:
        self.tensors, self.quantization = experts_apart(shard, config, rank), config.quantization
        self.sites = native_inputs(config.num_hidden_layers)
        self._source, self._config, self._tied = source, config, tied
        self._place, self._file = config.layout.place_of(rank), shard_name(config.layout, rank)
        self._part, self._parts = self._place.tensor, config.layout.tensor
        self._layers = config.layout.layers_of(self._place.pipeline, config.num_hidden_layers)

    def mine(self) -> list[str]:
        return [] if self._place.context else list(self.tensors)

    def label(self, name: str) -> str:
        return f"{name} in {self._file}"

    def precision_of(self, name: str) -> torch.dtype:
        """A router's values are those that it has in a model of the build's type."""
        return self._config.torch_dtype if name.rpartition(".")[0].endswith(ROUTER) else super().precision_of(name)

    def expected(self, name: str) -> Tensor:
        if name == FINAL_NORM:
            return self._source[SOURCE_NORM]
        if name in (EMBEDDING, f"{HEAD}.weight"):
            return self._vocabulary(name)
        module, _, kind = name.rpartition(".")
        if module.endswith(ROUTER):
            return self._source[f"{self.source_module(module)}.{kind}"]
        if expert := _EXPERT.search(module):
            whole = self._source[f"{self.source_module(module)}.{kind}"]
            return self._config.expert_part(whole, self._part, axis=int(expert[2] == "down"))
        entry = self._entry(module)
        parts = [self._source[f"model.layers.{self.layer_of(module)}.{source}.{kind}"] for source in entry.sources]
        if len(parts) > 1:
            # Those that had to be computed are on the device.
            device = min(parts, key=lambda part: part.is_cpu).device
            return torch.cat([self._heads(part).to(device) for part in parts])
        whole, axis = parts[0], entry.axis
        # The bias of a layer that is split by its inputs is whole on every rank.
        return whole if axis is None or axis >= whole.dim() else whole.chunk(self._parts, axis)[self._part]

    def source_module(self, module: str) -> str:
        layer, (block, parts) = f"model.layers.{self.layer_of(module)}", self._config.expert_sources
        if expert := _EXPERT.search(module):
            return f"{layer}.{block}.experts.{expert[1]}.{parts[expert[2]]}"
        if module.endswith(ROUTER):
            return f"{layer}.{block}.gate"
        return f"{layer}.{next(iter(self._entry(module).sources))}"

    def input_part(self, module: str, whole: Tensor) -> Tensor:
        return whole.chunk(self._parts)[self._part] if self._entry(module).axis == 1 else whole

    def layer_of(self, name: str) -> int:
        return self._layers[int(name.split(".")[2])]

    def _entry(self, module: str) -> RuntimeModule:
        return MODULES[module.split(".", 3)[3]]

    def _vocabulary(self, name: str) -> Tensor:
        whole = self._source[SOURCE_EMBEDDING if name == EMBEDDING or self._tied else SOURCE_HEAD]
        if name == EMBEDDING and not self._config.use_parallel_embedding:
            return whole
        rows = self._config.per_rank(len(whole))
        return whole[self._part * rows : (self._part + 1) * rows]

    def _heads(self, whole: Tensor) -> Tensor:
        """This rank's heads. With fewer heads than ranks, neighbours hold the same one."""
        pieces = min(len(whole) // self._config.head_size, self._parts)
        return whole.chunk(pieces)[self._part * pieces // self._parts]
