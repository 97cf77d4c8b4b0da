"""Chooses each step's tokens: greedily, by sampling, or by beam search."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from enginebuild_api.resources.spec.validation import Sampling
from enginebuild_builder.modeling.runner import Generation, Request

# The position of a running sequence, and the token that continues it.
Move = tuple[int, int]


@dataclass(frozen=True)
class _Sequence:
    prompt: int
    tokens: tuple[int, ...] = ()
    logits: tuple[Tensor, ...] = ()
    log_probability: float = 0.0


class Search:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._running = [_Sequence(prompt) for prompt in range(len(request.prompts))]
        self._generator = torch.Generator().manual_seed(request.sampling.seed if request.sampling else 0)

    def advance(self, logits: Sequence[Tensor]) -> list[Move]:
        """From each running sequence's new rows of logits to the sequences that run next."""
        last = torch.stack([rows[-1] for rows in logits])
        if self._request.beams > 1:
            return self._extend_beams(last.log_softmax(-1))
        if sampling := self._request.sampling:
            tokens = _draw(last, sampling, self._generator).tolist()
        else:
            tokens = last.argmax(-1).tolist()
        self._running = [
            _Sequence(sequence.prompt, (*sequence.tokens, token), (*sequence.logits, rows))
            for sequence, token, rows in zip(self._running, tokens, logits, strict=True)
        ]
        return list(enumerate(tokens))

    def is_finished(self) -> bool:
        enough = self._request.is_finished
        return enough is not None and all(enough(sequence.tokens) for sequence in self._running)

    def generations(self) -> list[Generation]:
        found = []
        for prompt in range(len(self._request.prompts)):
            best, *others = (sequence for sequence in self._running if sequence.prompt == prompt)
            logits = torch.cat(best.logits) if len(best.logits) > 1 else next(iter(best.logits), None)
            found.append(Generation(list(best.tokens), logits, [list(other.tokens) for other in others]))
        return found

    def _extend_beams(self, log_probabilities: Tensor) -> list[Move]:
        totals = log_probabilities + torch.tensor([[sequence.log_probability] for sequence in self._running])
        moves, running = [], []
        for prompt in range(len(self._request.prompts)):
            parents = [index for index, sequence in enumerate(self._running) if sequence.prompt == prompt]
            candidates = totals[parents].flatten()
            scores, places = candidates.topk(min(self._request.beams, len(candidates)))
            for score, place in zip(scores.tolist(), places.tolist(), strict=True):
                row, token = divmod(place, totals.shape[1])
                moves.append((parents[row], token))
                running.append(_Sequence(prompt, (*self._running[parents[row]].tokens, token), (), score))
        self._running = running
        return moves


def nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Of probabilities in falling order, which are needed to reach `top_p`."""
    return probabilities.cumsum(-1) - probabilities < top_p


def _draw(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> Tensor:
    best, tokens = logits.topk(min(sampling.top_k, logits.shape[1]))
    # Logits that are not finite must reach the checks, and multinomial would raise on them.
    probabilities = (best / sampling.temperature).softmax(-1).nan_to_num(1.0)
    drawn = torch.multinomial(probabilities * nucleus(probabilities, sampling.top_p), 1, generator=generator)
    return tokens.gather(-1, drawn)[:, 0]
