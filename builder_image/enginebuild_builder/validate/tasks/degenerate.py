"""Empty and repeating output. Agreement can miss a loop, because the source continues any loop that it is fed."""

import reprlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from enginebuild_api.protocol.checks import DEGENERATE, without_problems
from enginebuild_api.resources.results import Check
from enginebuild_builder.validate.output import is_near
from enginebuild_builder.validate.tasks.agreement import Judge
from enginebuild_builder.validate.tasks.samples import Sample, source_logits
from enginebuild_builder.validate.tasks.text import Text

_LEAST_REPEATS = 3
_SHORTEST_LOOP = 8
# The source might well write a token this much beyond a near-tie, in standard deviations of that position's logits.
_PLAUSIBLE = 1.0


class Flaw(NamedTuple):
    kind: str
    # The tokens that make it.
    span: slice


def loop_start(tokens: Sequence[int]) -> int | None:
    """Where the tokens fall into a loop that runs to their end and makes up at least half of them."""
    for period in range(1, len(tokens) // _LEAST_REPEATS + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= max(_SHORTEST_LOOP, _LEAST_REPEATS * period, len(tokens) / 2):
            return start
    return None


def check_degenerate(samples: Sequence[Sample], text: Text, judge: Judge) -> Check:
    """The source runs only for output that looks wrong."""
    oracle, plausible = judge.oracle, _PLAUSIBLE + judge.tolerances.near_tie
    silent = [sample for sample in samples if not sample.tokens]
    flawed = [(sample, flaw) for sample in samples if sample.tokens and (flaw := _flaw(sample.tokens, text))]
    problems = [f"a prompt of {len(sample.prompt)} tokens got no token at all" for sample in silent]
    for (sample, flaw), logits in zip(flawed, source_logits(oracle, [sample for sample, _ in flawed]), strict=True):
        rows, tokens = logits[-len(sample.tokens) :][flaw.span], torch.tensor(sample.tokens[flaw.span])
        if is_near(rows, tokens, rows.amax(-1), plausible).all():
            continue
        request = sample.request
        (own,) = oracle.generate([sample.prompt], len(sample.tokens), request.beams, sample.adapter, request.window)
        if (own_flaw := _flaw(own, text)) is None or own_flaw.kind != flaw.kind:
            shown = reprlib.repr(text.completion(sample.tokens))
            problems.append(f"a prompt of {len(sample.prompt)} tokens got {flaw.kind} text, {shown}")
            # One is enough, and each costs a generation by the source.
            break
    return without_problems(DEGENERATE, problems)


def _flaw(tokens: Sequence[int], text: Text) -> Flaw | None:
    said = text.until_end(tokens)
    if not text.completion(tokens).strip():
        return Flaw("empty", slice(len(said) + 1))
    start = loop_start(said)
    return None if start is None else Flaw("repeating", slice(start, len(said)))
