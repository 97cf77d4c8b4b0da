"""Compares a task's answers with the source's logits for the same tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import at_least, at_most, without_problems, worst
from enginebuild_api.resources.results import Check
from enginebuild_api.resources.spec.validation import Sampling
from enginebuild_builder.modeling.runner import Request
from enginebuild_builder.modeling.search import nucleus
from enginebuild_builder.validate.output import is_near, mean_divergence
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tasks.samples import Sample, source_logits
from enginebuild_builder.validate.tolerances import FEW_TOKENS_ALLOWANCE, Tolerances

# A task has few tokens, so its figures scatter more than those that the bounds were set for.
_STANDARD_ERRORS = 2
# Below this, two divergences differ only by rounding.
_KL_NOISE = 1e-6
_IMPOSSIBLE = 1e-6


@dataclass(frozen=True)
class Judge:
    oracle: Oracle
    tolerances: Tolerances

    def compare(self, name: str, samples: Sequence[Sample], detail: str) -> Check:
        """By logits where the runner gives them, and always by tokens. The figure is that of the one that fails."""
        samples = [beam for sample in samples for beam in sample.beams()]
        expected = source_logits(self.oracle, samples)
        count, least = sum(len(sample.tokens) for sample in samples), self.tolerances.min_top1_agreement
        least = max(least - _STANDARD_ERRORS * math.sqrt(least * (1 - least) / count), least / 2)
        share = _share(samples, expected, self.tolerances.near_tie)
        checks = [at_least(name, "token agreement", share, round(least, 3), detail)]
        if found := [sample.generation.logits for sample in samples if sample.generation.logits is not None]:
            divergence = mean_divergence(torch.cat(expected), torch.cat(found))
            most = FEW_TOKENS_ALLOWANCE * self.tolerances.max_kl_divergence
            checks.insert(0, at_most(name, "mean KL divergence", divergence, most, detail))
            if samples[0].adapter is not None and self._nearer_without_adapter(samples, torch.cat(found), divergence):
                checks.append(without_problems(name, [f"{detail} is nearer to the model without it"]))
        if (sampling := samples[0].request.sampling) and _is_greedy(samples, expected, sampling):
            checks.append(without_problems(name, ["every token is the best one, so nothing was sampled"]))
        return worst(checks)

    def token_share(self, samples: Sequence[Sample]) -> float:
        return _share(samples, source_logits(self.oracle, samples), self.tolerances.near_tie)

    def _nearer_without_adapter(self, samples: Sequence[Sample], found: Tensor, divergence: float) -> bool:
        """An adapter that was dropped shows here even when its whole effect is within the bound."""
        plain = mean_divergence(torch.cat(source_logits(self.oracle, samples, adapted=False)), found)
        return divergence > 2 * plain + _KL_NOISE


def _share(samples: Sequence[Sample], expected: Sequence[Tensor], near_tie: float) -> float:
    """The share of tokens that the source could have chosen, or that are nearly tied with one of those."""
    agreeing = 0
    for sample, logits in zip(samples, expected, strict=True):
        rows = logits[-len(sample.tokens) :]
        agreeing += int(is_near(rows, torch.tensor(sample.tokens), _least_choice(rows, sample.request), near_tie).sum())
    return agreeing / sum(len(sample.tokens) for sample in samples)


def _least_choice(rows: Tensor, request: Request) -> Tensor:
    """At each position, the lowest logit that this way of decoding can choose."""
    if not (sampling := request.sampling):
        return rows.topk(request.beams).values[:, -1]
    best, tokens = rows.topk(min(sampling.top_k, rows.shape[1]))
    # Runtimes take top-p of all tokens or of the top k. The first allows more tokens, so it is used here.
    inside = nucleus((rows / sampling.temperature).softmax(-1).gather(-1, tokens), sampling.top_p)
    return best.masked_fill(~inside, math.inf).amin(-1)


def _is_greedy(samples: Sequence[Sample], expected: Sequence[Tensor], sampling: Sampling) -> bool:
    """Whether every token is the best, although sampling all but never gives that."""
    chances = []
    for sample, logits in zip(samples, expected, strict=True):
        best, tokens = logits[-len(sample.tokens) :].topk(min(sampling.top_k, logits.shape[1]))
        if tokens[:, 0].tolist() != sample.tokens:
            return False
        probabilities = (best / sampling.temperature).softmax(-1)
        chances.append(
            float((probabilities[:, 0] / (probabilities * nucleus(probabilities, sampling.top_p)).sum(-1)).prod())
        )
    # Prompts may share their draws, so the chances are not multiplied.
    return min(chances) < _IMPOSSIBLE
