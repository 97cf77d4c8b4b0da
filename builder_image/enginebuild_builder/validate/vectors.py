"""The checks of a model that gives a text a vector: a score head's outputs, or an embedding."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from enginebuild_api.protocol.checks import COSINE, RANKING, SCORES, at_least, at_most
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Check
from enginebuild_builder.validate.prompts import Rows
from enginebuild_builder.validate.tolerances import NEAR_TIE, vector_tolerances

if TYPE_CHECKING:
    from enginebuild_builder.modeling.streamed import StreamedModel

# A row's starts of these many lengths are texts too, so that there are enough to rank.
_LENGTHS = 3


def texts_of(rows: Rows) -> Rows:
    return [row[: max(len(row) * part // _LENGTHS, 1)] for row in rows for part in range(1, _LENGTHS + 1)]


def vectors(model: "StreamedModel", task: str, texts: Rows) -> Tensor:
    """[texts, kinds, values]. Embeddings are of two kinds, since servers pool by the last token or by the mean."""

    def read(tokens: Sequence[int]) -> Tensor:
        output = model.module(input_ids=torch.tensor([tokens], device=model.device), use_cache=False)
        if task == "embed":
            return torch.stack([output.last_hidden_state[0, -1], output.last_hidden_state[0].mean(0)]).float().cpu()
        # A head for tokens has scores for each.
        scores: Tensor = output.logits.reshape(-1, output.logits.shape[-1])[-1:]
        return scores.float().cpu()

    return torch.stack(model.run([partial(read, tokens) for tokens in texts]))


def check_vectors(job: Job, expected: Tensor, found: Tensor) -> list[Check]:
    bounds = vector_tolerances(job.spec)
    if job.shape.task == "embed":
        cosine = float(functional.cosine_similarity(expected, found, dim=-1).mean(0).min())
        first = at_least(COSINE, "mean cosine similarity", cosine, bounds.min_cosine_similarity)
        # For each text as the query, how near the others are.
        expected, found = (_similarities(each) for each in (expected, found))
    else:
        error = float((found - expected).norm() / (expected - expected.mean(0)).norm())
        first = at_most(SCORES, "error relative to the scores' spread", error, bounds.max_score_error)
        expected, found = (each.flatten(1).T for each in (expected, found))
    return [first, at_least(RANKING, "share of pairs in order", _in_order(expected, found), bounds.min_rank_agreement)]


def _similarities(embeddings: Tensor) -> Tensor:
    units = functional.normalize(embeddings, dim=-1).transpose(0, 1)
    others = ~torch.eye(len(embeddings), dtype=torch.bool)
    return (units @ units.mT)[:, others].view(-1, len(embeddings) - 1)


def _in_order(expected: Tensor, found: Tensor) -> float:
    """Of the pairs in each row that the source clearly orders, the share that the artifact orders alike."""
    ahead = expected[:, :, None] - expected[:, None] > NEAR_TIE * expected.std(-1)[:, None, None]
    return float((found[:, :, None] > found[:, None])[ahead].float().mean())
