"""The checks of what a runner gave, against the source's logits for the same tokens."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from enginebuild_api.results import Check
from enginebuild_api.spec.validation import Validation
from enginebuild_builder.runtime.runner import Generation, Request
from enginebuild_builder.validate.verdicts import GREEDY, KL, TOP1, at_least, at_most, not_run, without_problems

DEFAULT_MAX_KL = 0.01
DEFAULT_MIN_AGREEMENT = 0.95
# Rounding may swap tokens this close to the source's best, in standard deviations of that position's logits.
NEAR_TIE = 0.1

# From sequences, and how many of the last positions of each are wanted, to their logits.
SourceLogits = Callable[[Sequence[Sequence[int]], Sequence[int]], list[Tensor]]


def check_output(
    request: Request,
    generations: Sequence[Generation],
    source_logits: SourceLogits,
    vocabulary: int,
    settings: Validation,
    decode: Callable[[list[int]], str],
) -> list[Check]:
    """The source is fed the artifact's own tokens, so one near-tie does not spoil the comparison of all that follow."""
    if problems := _malformed(request, generations, vocabulary):
        return [without_problems(GREEDY, problems)]
    pairs = list(zip(request.prompts, generations, strict=True))
    expected = source_logits(
        [[*prompt, *generation.tokens[:-1]] for prompt, generation in pairs],
        [request.new_tokens if generation.logits is None else len(generation.logits) for _, generation in pairs],
    )
    least = DEFAULT_MIN_AGREEMENT if settings.min_top1_agreement is None else settings.min_top1_agreement
    shares = [
        _agreement(rows[-request.new_tokens :], torch.tensor(generation.tokens))
        for rows, generation in zip(expected, generations, strict=True)
    ]
    worst = shares.index(min(shares))
    sample = f"prompt {worst + 1} continues {decode(generations[worst].tokens)[:60]!r}"
    greedy = at_least(GREEDY, "token agreement", sum(shares) / len(shares), least, sample)

    found = [generation.logits for generation in generations if generation.logits is not None]
    if not found:
        return [*(not_run(name, "the runtime gives no logits") for name in (KL, TOP1)), greedy]
    ours, theirs = torch.cat(found), torch.cat(expected)
    most = DEFAULT_MAX_KL if settings.max_kl_divergence is None else settings.max_kl_divergence
    divergence = mean_divergence(theirs, ours)
    return [
        at_most(KL, "mean KL divergence", divergence, most, "" if math.isfinite(divergence) else _overflow(theirs)),
        at_least(TOP1, "top-1 agreement", _agreement(theirs, ours.argmax(-1)), least),
        greedy,
    ]


def _malformed(request: Request, generations: Sequence[Generation], vocabulary: int) -> list[str]:
    if len(generations) != len(request.prompts):
        return [f"{len(generations)} outputs for {len(request.prompts)} prompts"]
    problems = []
    for number, generation in enumerate(generations, 1):
        if len(generation.tokens) != request.new_tokens:
            problems.append(f"prompt {number} got {len(generation.tokens)} of {request.new_tokens} tokens")
        elif not all(0 <= token < vocabulary for token in generation.tokens):
            problems.append(f"prompt {number} got a token outside the vocabulary")
    return problems


def _agreement(expected: Tensor, tokens: Tensor) -> float:
    """The share of tokens that are the source's best, or nearly tied with it."""
    gaps = expected.amax(-1) - expected.gather(-1, tokens[:, None])[:, 0]
    return int((gaps <= NEAR_TIE * expected.std(-1)).sum()) / len(tokens)


def mean_divergence(expected: Tensor, found: Tensor) -> float:
    total = torch.nn.functional.kl_div(
        found.log_softmax(-1), expected.log_softmax(-1), reduction="batchmean", log_target=True
    )
    # Rounding can take a divergence of zero just below it.
    return abs(float(total))


def _overflow(expected: Tensor) -> str:
    if expected.isfinite().all():
        return "a weight is not finite, or the activations overflow spec.dtype"
    return "the source's own logits are not finite"
