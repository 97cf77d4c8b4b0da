"""What the source gives for a task's requests: transformers, with peft for adapters. Only rank 0 uses this."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from enginebuild_builder.modeling.runner import Request

if TYPE_CHECKING:
    from enginebuild_builder.modeling.transformers_runner import TransformersRunner

Tokens = Sequence[int]


class Oracle:
    """`source` is called only when it is needed."""

    def __init__(self, source: Callable[[], "TransformersRunner"]) -> None:
        self._source = source

    def logits(
        self, sequences: Sequence[Tokens], rows: Sequence[int], adapter: int | None, window: int | None
    ) -> list[Tensor]:
        """The logits of the last `rows[i]` positions of each sequence."""
        return [logits for logits, _ in self._source().scored(sequences, rows, adapter, window)]

    def generate(
        self, prompts: Sequence[Tokens], new_tokens: int, beams: int, adapter: int | None, window: int | None
    ) -> list[list[int]]:
        request = Request(prompts, new_tokens, beams=beams, adapters=[adapter] * len(prompts), window=window)
        return [generation.tokens for generation in self._source().generate(request)]
