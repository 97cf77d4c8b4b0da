"""The checks of what a runner gave, against the source's logits for the same tokens."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import (
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    GREEDY,
    KL,
    PERPLEXITY,
    TOP1,
    at_least,
    at_most,
    not_run,
    without_problems,
)
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.output_shape import malformed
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
    sample = f"prompt {worst + 1} continues {decode(generations[worst].tokens)!r:.64}"
    greedy = at_least(GREEDY, "token agreement", sum(shares) / len(shares), tolerances.min_top1_agreement, sample)

    found = [generation.logits for generation in generations if generation.logits is not None]
    if not found:
        return [*(not_run(name, "the runtime gives no logits") for name in (KL, TOP1)), greedy]
    return [*_check_logits(expected, found, tolerances), greedy]


def compact(logits: Tensor) -> Tensor:
    """Less each position's largest. Near zero, where the likely tokens then are, half the bytes are exact enough."""
    return (logits - logits.amax(-1, keepdim=True)).clamp_(min=torch.finfo(torch.float16).min).half()


def check_rows(
    rows: Sequence[Sequence[int]], found: Sequence[Tensor], source_logits: SourceLogits, tolerances: Tolerances
) -> list[Check]:
    """`found` has the artifact's logits at every position of the rows."""
    expected = source_logits(rows, [len(row) for row in rows])
    return [
        *_check_logits(expected, found, tolerances),
        _check_perplexity(PERPLEXITY, rows, expected, found, tolerances),
    ]


def check_general_text(
    rows: Sequence[Sequence[int]], found: Sequence[Tensor], source_logits: SourceLogits, tolerances: Tolerances
) -> list[Check]:
    expected = source_logits(rows, [len(row) for row in rows])
    return [
        _check_divergence(GENERAL_KL, expected, found, tolerances),
        _check_perplexity(GENERAL_PERPLEXITY, rows, expected, found, tolerances),
    ]


def _check_logits(expected: Sequence[Tensor], found: Sequence[Tensor], tolerances: Tolerances) -> list[Check]:
    pairs, count = zip(expected, found, strict=True), sum(map(len, expected))
    agreement = sum(_agreement(theirs, ours.argmax(-1)) * len(ours) for theirs, ours in pairs) / count
    return [
        _check_divergence(KL, expected, found, tolerances),
        at_least(TOP1, "top-1 agreement", round(agreement, 9), tolerances.min_top1_agreement),
    ]


def _check_divergence(name: str, expected: Sequence[Tensor], found: Sequence[Tensor], tolerances: Tolerances) -> Check:
    """A sequence at a time, since all together may take a gigabyte."""
    pairs, count = zip(expected, found, strict=True), sum(map(len, expected))
    divergence = sum(mean_divergence(theirs, ours.float()) * len(ours) for theirs, ours in pairs) / count
    cause = "" if math.isfinite(divergence) else _overflow(expected)
    return at_most(name, "mean KL divergence", divergence, tolerances.max_kl_divergence, cause)


def _check_perplexity(
    name: str,
    rows: Sequence[Sequence[int]],
    expected: Sequence[Tensor],
    found: Sequence[Tensor],
    tolerances: Tolerances,
) -> Check:
    ratio = float((_surprise(rows, found) - _surprise(rows, expected)).exp())
    return at_most(name, "ratio to the source's", ratio, tolerances.max_perplexity_ratio)


def _surprise(rows: Sequence[Sequence[int]], logits: Sequence[Tensor]) -> Tensor:
    """The mean negative log-likelihood of each row's next tokens."""
    losses = [
        torch.nn.functional.cross_entropy(each[:-1].float(), torch.tensor(row[1:]), reduction="none")
        for row, each in zip(rows, logits, strict=True)
    ]
    return torch.cat(losses).mean()


def _agreement(expected: Tensor, tokens: Tensor, near_tie: float = NEAR_TIE) -> float:
    """The share of tokens that are the source's best, or nearly tied with it."""
    gaps = expected.amax(-1) - expected.gather(-1, tokens[:, None])[:, 0]
    return int((gaps <= near_tie * expected.std(-1)).sum()) / len(tokens)


def mean_divergence(expected: Tensor, found: Tensor) -> float:
    total = torch.nn.functional.kl_div(
        found.log_softmax(-1), expected.log_softmax(-1), reduction="batchmean", log_target=True
    )
    # Rounding can take a divergence of zero just below it.
    return abs(float(total))


def _overflow(expected: Sequence[Tensor]) -> str:
    if all(logits.isfinite().all() for logits in expected):
        return "a weight is not finite, or the activations overflow spec.dtype"
    return "the source's own logits are not finite"
