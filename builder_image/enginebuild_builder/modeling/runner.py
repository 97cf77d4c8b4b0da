"""The one interface that the checks see, whatever runs the artifact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from torch import Tensor

from enginebuild_api.resources.spec.validation import Sampling

Tokens = Sequence[int]
# Takes a sequence's index, where these logits start among its scored positions, and the logits in float32.
OnLogits = Callable[[int, int, Tensor], None]

# Of all sequences that share a read of the weights.
BATCH_TOKENS = 32768
# How many positions' logits a scorer hands on at once.
PIECE = 256


@dataclass(frozen=True)
class Request:
    prompts: Sequence[Sequence[int]]
    new_tokens: int
    # At how many positions at the end of each prompt logits are wanted. At least one. A runner may give fewer.
    scored_positions: int = 1
    # With neither beams nor sampling, decoding is greedy.
    beams: int = 1
    sampling: Sampling | None = None
    # For each prompt, the position of its adapter in the spec, if it has one. Empty means that none has.
    adapters: Sequence[int | None] = ()
    # How many tokens each one attends to, in place of the model's own window.
    window: int | None = None
    # What is kept of the logits, which come in float32 on the runner's device.
    keep: Callable[[Tensor], Tensor] = Tensor.cpu
    # Whether these new tokens are all that is wanted. A runner may then stop early. Only rank 0 calls it.
    is_finished: Callable[[Tokens], bool] | None = None

    def adapter_of(self, prompt: int) -> int | None:
        return self.adapters[prompt] if self.adapters else None


@dataclass(frozen=True)
class Generation:
    # Of beams, the best.
    tokens: list[int]
    # A row for each scored prompt position, then one for each new token but the last.
    # A row is not finite where the artifact would overflow its own type.
    # None for beams, and from a runner that gives no logits.
    logits: Tensor | None = None
    other_beams: list[list[int]] = field(default_factory=list)
    # For each layer with experts and each token of the prompt, the experts that it went to.
    routing: Tensor | None = None


@dataclass(frozen=True)
class Serving:
    """What a server would be started with."""

    # The most tokens of a prompt in one step. None reads a prompt whole.
    chunk: int | None = None
    reuse: bool = False
    # The artifact's own copy of each adapter.
    adapters: Sequence[Path] = ()


class Runner(Protocol):
    """Every rank makes the same calls."""

    def generate(self, request: Request) -> list[Generation]:
        """Decodes past any end token. Rank 0 gets a result for each prompt, and the other ranks none."""

    def close(self) -> None:
        """Frees the model's memory."""


@runtime_checkable
class Scorer(Protocol):
    """A runner that gives the logits of a prompt's own positions. Every rank that has one makes the same calls."""

    def score(self, sequences: Sequence[Tokens], rows: Sequence[int], take: OnLogits) -> list[Tensor | None]:
        """Hands rank 0 the logits of the last `rows[i]` positions of each sequence, in pieces, and keeps none.

        They are not finite where the artifact would overflow its own type. Returns each sequence's routing.
        """
