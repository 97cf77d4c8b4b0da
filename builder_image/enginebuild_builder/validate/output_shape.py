"""Whether output has the form that was asked for. For random weights, that is all there is to check."""

from collections.abc import Iterator, Sequence

from enginebuild_api.protocol.checks import FINITE, SHAPE, at_most, not_run, without_problems
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.runner import Generation, Request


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
