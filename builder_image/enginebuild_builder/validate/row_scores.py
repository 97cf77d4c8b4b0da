"""Scores rows of any number in bounded memory: logits are compared as they are made, and only their sums are kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_builder.modeling.runner import BATCH_TOKENS, PIECE, Scorer, Tokens
from enginebuild_builder.system.groups import in_groups
from enginebuild_builder.validate.output import is_near
from enginebuild_builder.validate.source_head import Head
from enginebuild_builder.validate.tolerances import NEAR_TIE

if TYPE_CHECKING:
    from enginebuild_builder.validate.source_results import Reading, SourceResults

# A model may rule a token out with minus infinity, which would make NaN of every sum.
_LEAST_LOGIT = torch.finfo(torch.float16).min


@dataclass
class RowSums:
    """Over the positions of one row."""

    positions: int = 0
    divergence: float = 0.0
    agreements: int = 0
    # The artifact's negative log-likelihood of the next tokens, less the source's. The last position has none.
    added_loss: float = 0.0
    # The artifact's own.
    loss: float = 0.0
    # The source's choices of an expert, and those that the artifact also makes.
    routings: int = 0
    same_routings: int = 0
    source_is_finite: bool = True

    def add(self, expected: Tensor, found: Tensor, following: Tokens) -> None:
        self.positions += len(found)
        self.source_is_finite &= bool(expected.isfinite().all())
        self.agreements += int(is_near(expected, found.argmax(-1), expected.amax(-1), NEAR_TIE).sum())
        expected = expected.log_softmax(-1)
        gaps = found.log_softmax(-1)
        self.loss -= _sum_at(gaps, following)
        self.added_loss += _sum_at(torch.sub(expected, gaps, out=gaps), following)
        self.divergence += float(expected.exp_().mul_(gaps).sum(-1).sum())

    def add_routing(self, expected: Tensor, found: Tensor) -> None:
        same = (expected[..., None] == found[..., None, :]).any(-1)
        self.routings, self.same_routings = same.numel(), int(same.sum())


def loss_of(logits: Tensor, following: Tokens) -> float:
    return -_sum_at(logits.clamp(min=_LEAST_LOGIT).log_softmax(-1), following)


def _sum_at(values: Tensor, tokens: Tokens) -> float:
    targets = torch.tensor(tokens, dtype=torch.long, device=values.device)
    return float(values[: len(targets)].gather(-1, targets[:, None]).sum())


def _logits_in(reading: "Reading", head: Head | None, start: int, stop: int, device: torch.device) -> Tensor:
    kept = reading.values[start:stop]
    return head(kept) if head and reading.are_states else kept.to(device, torch.float32)


def source_losses(source: "SourceResults", rows: Sequence[Tokens]) -> list[float]:
    """In the batches of RowScores, which then finds the source's results in the workspace."""
    head, cpu = source.head(), torch.device("cpu")
    return [
        sum(
            loss_of(_logits_in(reading, head, start, start + PIECE, cpu), row[start + 1 : start + PIECE + 1])
            for start in range(0, len(row), PIECE)
        )
        for batch in in_groups(rows, len, BATCH_TOKENS)
        for row, reading in zip(batch, source.readings(batch, head), strict=True)
    ]


class RowScores:
    """Rank 0 calls `read_source` before the artifact is loaded, and then every rank calls `score`."""

    def __init__(self, rows: Sequence[Tokens]) -> None:
        self._batches = in_groups(rows, len, BATCH_TOKENS)
        self._source: SourceResults | None = None
        self._head: Head | None = None
        self._first: list[Reading] = []

    def read_source(self, source: "SourceResults") -> None:
        """The first batch's results stay in memory, and the others wait in the workspace."""
        self._source, self._head = source, source.head()
        for batch in reversed(self._batches):
            self._first = source.readings(batch, self._head)
        source.unload()

    def score(self, artifact: Scorer, watch: Callable[[Tensor], None]) -> list[RowSums]:
        """Rank 0 gets the sums of each row. `watch` sees all of the artifact's logits."""
        sums = [each for batch in self._batches for each in self._score_batch(batch, artifact, watch)]
        self._head = None
        return sums

    def _score_batch(self, rows: Sequence[Tokens], artifact: Scorer, watch: Callable[[Tensor], None]) -> list[RowSums]:
        readings, self._first = self._first, []
        if self._source and not readings:
            readings = self._source.readings(rows, self._head)
        sums = [RowSums() for _ in readings]
        routing = artifact.score(rows, list(map(len, rows)), partial(self._compare, rows, readings, sums, watch))
        for own, reading, chosen in zip(sums, readings, routing, strict=False):
            if reading.routing is not None and chosen is not None:
                own.add_routing(reading.routing, chosen)
        return sums

    def _compare(
        self,
        rows: Sequence[Tokens],
        readings: Sequence["Reading"],
        sums: Sequence[RowSums],
        watch: Callable[[Tensor], None],
        index: int,
        start: int,
        found: Tensor,
    ) -> None:
        stop = start + len(found)
        expected = _logits_in(readings[index], self._head, start, stop, found.device)
        found = found.to(expected.device).clamp(min=_LEAST_LOGIT)
        watch(found)
        sums[index].add(expected.clamp_(min=_LEAST_LOGIT), found, rows[index][start + 1 : stop + 1])
