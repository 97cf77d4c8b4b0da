"""The checks of what a runner gave, against the source's logits for the same tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import (
    FINITE,
    GREEDY,
    KL,
    SHAPE,
    TOP1,
    at_least,
    at_most,
    not_run,
    without_problems,
)
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.tolerances import NEAR_TIE, Tolerances

# From sequences, and how many of the last positions of each are wanted, to their logits.
SourceLogits = Callable[[Sequence[Sequence[int]], Sequence[int]], list[Tensor]]


def check_output(
    request: Request,
    generations: Sequence[Generation],
    source_logits: SourceLogits,
    vocabulary: int,
    tolerances: Tolerances,
    decode: Callable[[list[int]], str],
) -> list[Check]:
    """The source is fed the artifact's own tokens, so one near-tie does not spoil the comparison of all that follow."""
    if problems := malformed(request, generations, vocabulary):
        return [without_problems(GREEDY, problems)]
    pairs = list(zip(request.prompts, generations, strict=True))
    expected = source_logits(
        [[*prompt, *generation.tokens[:-1]] for prompt, generation in pairs],
        [request.new_tokens if generation.logits is None else len(generation.logits) for _, generation in pairs],
    )
    shares = [
        _agreement(rows[-request.new_tokens :], torch.tensor(generation.tokens), tolerances.near_tie)
        for rows, generation in zip(expected, generations, strict=True)
    ]
    worst = shares.index(min(shares))
    sample = f"prompt {worst + 1} continues {decode(generations[worst].tokens)!r:.40}"
    greedy = at_least(GREEDY, "token agreement", sum(shares) / len(shares), tolerances.min_top1_agreement, sample)

    found = [generation.logits for generation in generations if generation.logits is not None]
    if not found:
        return [*(not_run(name, "the runtime gives no logits") for name in (KL, TOP1)), greedy]
    logits = Comparison(expected, found, tolerances)
    return [logits.divergence(KL), logits.top1(), greedy]


def compact(logits: Tensor) -> Tensor:
    """Less each position's largest. Near zero, where the likely tokens then are, half the bytes are exact enough."""
    return (logits - logits.amax(-1, keepdim=True)).clamp_(min=torch.finfo(torch.float16).min).half()


@dataclass(frozen=True)
class Comparison:
    """The source's logits and the artifact's, for each sequence."""

    expected: Sequence[Tensor]
    found: Sequence[Tensor]
    tolerances: Tolerances

    def top1(self) -> Check:
        agreement = self._mean(lambda expected, found: _agreement(expected, found.argmax(-1), NEAR_TIE))
        return at_least(TOP1, "top-1 agreement", round(agreement, 9), self.tolerances.min_top1_agreement)

    def divergence(self, name: str) -> Check:
        divergence = self._mean(mean_divergence)
        cause = ""
        if name == KL and not math.isfinite(divergence):
            cause = why_not_finite(all(logits.isfinite().all() for logits in self.expected))
        return at_most(name, "mean KL divergence", divergence, self.tolerances.max_kl_divergence, cause)

    def _mean(self, measure: Callable[[Tensor, Tensor], float]) -> float:
        """Over all positions. A sequence at a time, since all together may take a gigabyte."""
        found = (each.to(self.expected[0].device).float() for each in self.found)
        pairs = zip(map(Tensor.float, self.expected), found, strict=True)
        return sum(measure(expected, found) * len(found) for expected, found in pairs) / sum(map(len, self.expected))


def _agreement(expected: Tensor, tokens: Tensor, near_tie: float) -> float:
    """The share of tokens that are the source's best, or nearly tied with it."""
    return int(is_near(expected, tokens, expected.amax(-1), near_tie).sum()) / len(tokens)


def is_near(logits: Tensor, tokens: Tensor, target: Tensor, deviations: float) -> Tensor:
    """At each position, whether the token's logit is at most this many standard deviations below `target`."""
    return target - logits.gather(-1, tokens[:, None].to(logits.device))[:, 0] <= deviations * logits.std(-1)


def mean_divergence(expected: Tensor, found: Tensor) -> float:
    total = torch.nn.functional.kl_div(
        found.log_softmax(-1), expected.log_softmax(-1), reduction="batchmean", log_target=True
    )
    # Rounding can take a divergence of zero just below it.
    return abs(float(total))


def why_not_finite(source_is_finite: bool) -> str:
    if source_is_finite:
        return "a weight is not finite, or spec.dtype overflows"
    return "the source's own logits are not finite"


def malformed(request: Request, generations: Sequence[Generation], vocabulary: int) -> list[str]:
    if len(generations) != len(request.prompts):
        return [f"{len(generations)} outputs for {len(request.prompts)} prompts"]
    return [
        f"prompt {number} got {problem}"
        for number, generation in enumerate(generations, 1)
        for problem in _problems(request, generation, vocabulary)
    ]


def check_form(request: Request, generations: Sequence[Generation], vocabulary: int) -> list[Check]:
    shape = without_problems(SHAPE, malformed(request, generations, vocabulary))
    logits = [generation.logits for generation in generations if generation.logits is not None]
    if not logits:
        return [shape, not_run(FINITE, "the runtime gives no logits")]
    count = sum(int((~rows.isfinite()).sum()) for rows in logits)
    return [shape, at_most(FINITE, "count of logits that are not finite", count, 0)]


def _problems(request: Request, generation: Generation, vocabulary: int) -> Iterator[str]:
    beams, logits = [generation.tokens, *generation.other_beams], generation.logits
    if short := [tokens for tokens in beams if len(tokens) != request.new_tokens]:
        yield f"{len(short[0])} of {request.new_tokens} tokens"
    elif not all(0 <= token < vocabulary for tokens in beams for token in tokens):
        yield "a token outside the vocabulary"
    elif (distinct := len(set(map(tuple, beams)))) != request.beams:
        yield f"{distinct} of {request.beams} different beams"
    elif logits is not None and (logits.shape[1:] != (vocabulary,) or len(logits) < request.new_tokens):
        yield f"logits of shape {list(logits.shape)} for {request.new_tokens} tokens out of {vocabulary}"
