"""Scores rows of any number in bounded memory: logits are compared as they are made, and only their sums are kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_builder.modeling.runner import BATCH_TOKENS, Scorer, Tokens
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
    # The source's choices of an expert, and those that the artifact also makes.
    routings: int = 0
    same_routings: int = 0
    source_is_finite: bool = True

    def add(self, expected: Tensor, found: Tensor, following: Tokens) -> None:
        self.positions += len(found)
        self.source_is_finite &= bool(expected.isfinite().all())
        self.agreements += int(is_near(expected, found.argmax(-1), expected.amax(-1), NEAR_TIE).sum())
        expected = expected.log_softmax(-1)
        gaps = expected - found.log_softmax(-1)
        targets = torch.tensor(following, dtype=torch.long, device=gaps.device)
        self.added_loss += float(gaps[: len(targets)].gather(-1, targets[:, None]).sum())
        self.divergence += float(expected.exp_().mul_(gaps).sum(-1).sum())

    def add_routing(self, expected: Tensor, found: Tensor) -> None:
        same = (expected[..., None] == found[..., None, :]).any(-1)
        self.routings, self.same_routings = same.numel(), int(same.sum())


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
        reading, stop = readings[index], start + len(found)
        kept = reading.values[start:stop]
        expected = self._head(kept) if self._head and reading.are_states else kept.to(found.device, torch.float32)
        found = found.to(expected.device).clamp(min=_LEAST_LOGIT)
        watch(found)
        sums[index].add(expected.clamp_(min=_LEAST_LOGIT), found, rows[index][start + 1 : stop + 1])
