"""The one interface that the checks see, whatever runs the artifact."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Request:
    prompts: Sequence[Sequence[int]]
    new_tokens: int
    # How many positions at the end of each prompt to return logits for. At least one.
    scored_positions: int = 1


@dataclass(frozen=True)
class Generation:
    tokens: list[int]
    # Float32 on the CPU. A row for each scored prompt position, then one for each new token but the last.
    # None from a runner that gives no logits.
    logits: Tensor | None = None


class Runner(Protocol):
    """Every rank makes the same calls."""

    def generate(self, request: Request) -> list[Generation]:
        """Decodes greedily, past any end token. Rank 0 gets a result for each prompt, and the other ranks none."""

    def close(self) -> None:
        """Frees the model's memory."""
