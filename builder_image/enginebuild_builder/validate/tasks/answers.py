"""Has a model answer questions: by the likelihood of each choice, or by the text that it writes."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from enginebuild_builder.inputs.data.question_tokens import Asked
from enginebuild_builder.modeling.runner import BATCH_TOKENS, OnLogits, Request, Runner, Scorer, Tokens
from enginebuild_builder.system.groups import in_groups

# Of the prompts that are continued together, whose KV caches are all held.
_PROMPT_TOKENS = 8192
# A new token counts as this many of those, since its logits are held too.
_NEW_TOKEN_WEIGHT = 4
_PREFIXES_AT_ONCE = 256


def choice_scores(scorer: Scorer, questions: Sequence[Asked]) -> Tensor:
    """The summed log-probability of each choice of each question, one after another. Only rank 0's are real."""
    choices = [(each.prompt, choice) for each in questions for choice in each.choices]
    # Choices that differ only in their last token, as letters do, are read once.
    readers: dict[tuple[tuple[int, ...], int], list[int]] = {}
    for place, (prompt, choice) in enumerate(choices):
        readers.setdefault(((*prompt, *choice[:-1]), len(choice)), []).append(place)
    scores, seen = [0.0] * len(choices), [0] * len(choices)

    def score(batch: Sequence[tuple[tuple[int, ...], int]]) -> None:
        def take(index: int, start: int, logits: Tensor) -> None:
            likelihoods = logits.log_softmax(-1)
            for place in readers[batch[index]]:
                tokens = torch.tensor(choices[place][1][start : start + len(logits)], device=logits.device)
                scores[place] += float(likelihoods.gather(-1, tokens[:, None]).sum())
                seen[place] += len(logits)

        scorer.score([tokens for tokens, _ in batch], [count for _, count in batch], take)

    for batch in in_groups(readers, lambda reader: len(reader[0]), BATCH_TOKENS):
        score(batch)
    whole = [count == len(choice) for count, (_, choice) in zip(seen, choices, strict=True)]
    return torch.tensor(scores, dtype=torch.float64).where(torch.tensor(whole), torch.nan)


def likeliest(scores: Tensor, questions: Sequence[Asked]) -> list[int | None]:
    """The first of equals. None where a score is missing."""
    each = (own.tolist() for own in scores.split([len(question.choices) for question in questions]))
    return [None if any(map(math.isnan, own)) else own.index(max(own)) for own in each]


def written(
    runner: Runner, questions: Sequence[Asked], new_tokens: int, is_finished: Callable[[Tokens], bool]
) -> list[list[int]]:
    """Rank 0 gets each greedy continuation."""
    prompts = [each.prompt for each in questions]
    batches = in_groups(prompts, lambda prompt: len(prompt) + _NEW_TOKEN_WEIGHT * new_tokens, _PROMPT_TOKENS)
    requests = (Request(batch, new_tokens, is_finished=is_finished) for batch in batches)
    return [each.tokens for request in requests for each in runner.generate(request)]


class ByGenerating:
    """Scores with an engine, which gives logits only for the tokens that it writes: each position is a request."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def score(self, sequences: Sequence[Tokens], rows: Sequence[int], take: OnLogits) -> list[Tensor | None]:
        places = [(index, row) for index, count in enumerate(rows) for row in range(count)]
        for batch in in_groups(places, lambda _: 1, _PREFIXES_AT_ONCE):
            prompts = [sequences[index][: len(sequences[index]) - rows[index] + row + 1] for index, row in batch]
            for (index, row), each in zip(batch, self._runner.generate(Request(prompts, 1)), strict=False):
                if each.logits is not None and len(each.logits):
                    take(index, row, each.logits[-1:])
        return [None] * len(sequences)
