"""TensorRT-LLM 1.2.1's arrangement of ranks: pipeline varies slowest, then tensor, then context."""

from dataclasses import dataclass
from typing import NamedTuple


class Place(NamedTuple):
    pipeline: int
    tensor: int
    context: int


@dataclass(frozen=True)
class Layout:
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    # The groups that experts are divided into, among the tensor-parallel ranks.
    moe_expert: int = 1

    def __str__(self) -> str:
        parts = [("TP", self.tensor), ("PP", self.pipeline), ("CP", self.context)]
        return " x ".join(f"{name}{size}" for name, size in parts if size > 1) or "TP1"

    @property
    def world(self) -> int:
        return self.shards * self.context

    @property
    def shards(self) -> int:
        """Context-parallel ranks hold the same weights, so they share a file."""
        return self.tensor * self.pipeline

    @property
    def moe_tensor(self) -> int:
        """The ranks that share each expert."""
        return self.tensor // self.moe_expert

    def shard_of(self, rank: int) -> int:
        return rank // self.context

    def shards_of(self, process: int, processes: int) -> list[int]:
        """The shards that one of a stage's processes writes. With fewer processes than ranks, that may be several."""
        if processes == self.world:
            return [] if process % self.context else [self.shard_of(process)]
        return list(range(process, self.shards, processes))

    def place_of(self, rank: int) -> Place:
        return Place(*divmod(self.shard_of(rank), self.tensor), rank % self.context)

    def rank_at(self, place: Place) -> int:
        return (place.pipeline * self.tensor + place.tensor) * self.context + place.context

    def layers_of(self, stage: int, layers: int) -> range:
        """The layers of a pipeline stage. The first `layers % pipeline` stages get one more."""
        size, extra = divmod(layers, self.pipeline)
        start = stage * size + min(stage, extra)
        return range(start, start + size + (stage < extra))
