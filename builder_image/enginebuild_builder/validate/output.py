"""The checks of what a runner gave, against the source's logits for the same tokens."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import (
    FINITE,
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    GREEDY,
    KL,
    PERPLEXITY,
    ROUTING,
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


def check_rows(
    rows: Sequence[Sequence[int]], expected: Sequence[Tensor], found: Sequence[Tensor], tolerances: Tolerances
) -> list[Check]:
    """With the source's logits, and the artifact's, at every position of the rows."""
    logits = Comparison(expected, found, tolerances)
    return [logits.divergence(KL), logits.top1(), logits.perplexity(PERPLEXITY, rows)]


def check_general_text(
    rows: Sequence[Sequence[int]], expected: Sequence[Tensor], found: Sequence[Tensor], tolerances: Tolerances
) -> list[Check]:
    logits = Comparison(expected, found, tolerances)
    return [logits.divergence(GENERAL_KL), logits.perplexity(GENERAL_PERPLEXITY, rows)]


def check_routing(expected: Sequence[Tensor], found: Sequence[Tensor | None], tolerances: Tolerances) -> Check:
    """The share of the source's choices of an expert, for a token in a layer, that the artifact also makes."""
    ours = [each for each in found if each is not None]
    if not (expected and ours):
        return not_run(ROUTING, "the runtime does not show it")
    same = [
        (theirs[..., None] == each[..., None, :]).any(-1).flatten() for theirs, each in zip(expected, ours, strict=True)
    ]
    return at_least(ROUTING, "agreement", float(torch.cat(same).float().mean()), tolerances.min_top1_agreement)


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
        cause = _why_not_finite(self.expected) if name == KL and not math.isfinite(divergence) else ""
        return at_most(name, "mean KL divergence", divergence, self.tolerances.max_kl_divergence, cause)

    def perplexity(self, name: str, rows: Sequence[Sequence[int]]) -> Check:
        found = (each.to(self.expected[0].device) for each in self.found)
        ratio = float((_mean_loss(rows, found) - _mean_loss(rows, self.expected)).exp())
        return at_most(name, "ratio to the source's", ratio, self.tolerances.max_perplexity_ratio)

    def _mean(self, measure: Callable[[Tensor, Tensor], float]) -> float:
        """Over all positions. A sequence at a time, since all together may take a gigabyte."""
        found = (each.to(self.expected[0].device).float() for each in self.found)
        pairs = zip(map(Tensor.float, self.expected), found, strict=True)
        return sum(measure(expected, found) * len(found) for expected, found in pairs) / sum(map(len, self.expected))


def _mean_loss(rows: Sequence[Sequence[int]], logits: Iterable[Tensor]) -> Tensor:
    """The mean negative log-likelihood of each row's next tokens."""
    losses = [
        torch.nn.functional.cross_entropy(
            each[:-1].float(), torch.tensor(row[1:], device=each.device), reduction="none"
        )
        for row, each in zip(rows, logits, strict=True)
    ]
    return torch.cat(losses).mean()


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


def _why_not_finite(expected: Sequence[Tensor]) -> str:
    if all(logits.isfinite().all() for logits in expected):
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
