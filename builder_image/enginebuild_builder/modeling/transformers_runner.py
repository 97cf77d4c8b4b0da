"""Scores and generates with a streamed transformers model: the source, or a checkpoint that only transformers runs."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import transformers
from torch import Tensor

from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.modeling.experts import ROUTING
from enginebuild_builder.modeling.per_request import with_adapter, with_window
from enginebuild_builder.modeling.runner import BATCH_TOKENS, PIECE, Generation, OnLogits, Request, Tokens
from enginebuild_builder.modeling.search import Search
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.system.groups import in_groups

T = TypeVar("T")
# Takes the positions that are new in a step, from and to, and logits that end with theirs.
_OnStep = Callable[[int, int, Tensor], None]

# A bound on memory: the tokens of a sequence in one step.
_STEP_TOKENS = 2048
# A sequence of several steps holds a KV cache, so each of its tokens counts as this many in a batch.
_CACHED_TOKEN_WEIGHT = 4


class FinalStates(NamedTuple):
    """Of one sequence: what the head is given at each position, and the model's logits at the last."""

    states: Tensor
    last_logits: Tensor
    routing: Tensor | None


def _last_rows(length: int, rows: int, take: Callable[[int, Tensor], None]) -> _OnStep:
    """Hands on the logits of a sequence's last rows, with where they start among those."""
    first = max(length - rows, 0)

    def on_step(start: int, stop: int, logits: Tensor) -> None:
        if (start := max(start, first)) < stop:
            take(start - first, logits[start - stop :])

    return on_step


class TransformersRunner:
    """Each prompt is a pass of its own, since architectures have little in common in how they treat padding.

    `narrow` is the same model in float16, for a build of that type.
    """

    def __init__(
        self,
        model: StreamedModel,
        shape: ModelShape,
        adapters: Sequence[Path],
        narrow: "TransformersRunner | None" = None,
    ) -> None:
        self.model, self._adapters, self.narrow = model, adapters, narrow
        self._own_window = None if shape.mixed_windows else shape.sliding_window

    def generate(self, request: Request) -> list[Generation]:
        """peft takes one adapter at a time."""
        found: dict[int, Generation] = {}
        places = range(len(request.prompts))
        for adapter in dict.fromkeys(map(request.adapter_of, places)):
            chosen = [index for index in places if request.adapter_of(index) == adapter]
            prompts = [request.prompts[index] for index in chosen]
            with self._set_up(adapter, request.window) as new_cache:
                generations = self._each(partial(self._continue, request, new_cache), prompts, request.beams)
            if self.narrow and request.beams == 1:
                generations = self.narrow._with_overflows(prompts, generations, adapter, request.window)
            found |= zip(chosen, generations, strict=True)
        return [found[index] for index in places]

    def scored(
        self,
        sequences: Sequence[Tokens],
        rows: Sequence[int],
        adapter: int | None = None,
        window: int | None = None,
        keep: Callable[[Tensor], Tensor] = Tensor.cpu,
    ) -> list[tuple[Tensor, Tensor | None]]:
        """What `keep` makes of the logits of the last `rows[i]` positions of each sequence, and its routing."""

        def score(number: int) -> tuple[Tensor, Tensor | None]:
            logits, routing, _ = self._read(sequences[number], rows[number], new_cache(), goes_on=False)
            return keep(logits), routing

        with self._set_up(adapter, window) as new_cache:
            return self._in_batches(score, sequences)

    def score(self, sequences: Sequence[Tokens], rows: Sequence[int], take: OnLogits) -> list[Tensor | None]:
        finite: dict[tuple[int, int], Tensor] = {}

        def note_overflows(index: int, start: int, logits: Tensor) -> None:
            finite[index, start] = logits.isfinite().all(-1, keepdim=True)

        def hand_on(index: int, start: int, logits: Tensor) -> None:
            for offset in range(0, len(logits), PIECE):
                piece, place = logits[offset : offset + PIECE].float(), start + offset
                take(index, place, piece.where(finite[index, place], torch.nan) if self.narrow else piece)

        def read(index: int) -> Tensor | None:
            tokens = sequences[index]
            return self._steps(tokens, None, False, _last_rows(len(tokens), rows[index], partial(hand_on, index)))[0]

        if self.narrow:
            self.narrow.score(sequences, rows, note_overflows)
        return self._in_batches(read, sequences)

    def final_states(self, sequences: Sequence[Tokens]) -> list[FinalStates]:
        """The head itself reads only each step's last position."""
        given: list[Tensor] = []

        def only_the_last(_: object, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            given[:] = args[:1]
            return tuple(each[..., -1:, :] for each in args)

        def read(index: int) -> FinalStates:
            states, last = list[Tensor](), list[Tensor]()

            def keep(start: int, stop: int, logits: Tensor) -> None:
                # No other pass has run since this one went through the head.
                states.extend(each.flatten(0, -2)[start - stop :].to("cpu", copy=True) for each in given)
                last[:] = [logits[-1:].float().cpu()]
                given.clear()

            routing, _ = self._steps(sequences[index], None, False, keep)
            return FinalStates(torch.cat(states) if states else torch.empty(0), last[0], routing)

        with self.model.module.get_output_embeddings().register_forward_pre_hook(only_the_last):
            return self._in_batches(read, sequences)

    def close(self) -> None:
        del self.model, self.narrow
        # A model's modules and hooks refer to each other.
        gc.collect()

    def _each(self, work: Callable[[Tokens], T], prompts: Sequence[Tokens], copies: int) -> list[T]:
        groups = in_groups(prompts, lambda prompt: copies * len(prompt), BATCH_TOKENS)
        return [each for group in groups for each in self.model.run([partial(work, prompt) for prompt in group])]

    @contextmanager
    def _set_up(self, adapter: int | None, window: int | None) -> Iterator[Callable[[], Any]]:
        """Gives what makes an empty cache."""
        model = self.model
        with ExitStack() as undo:
            if adapter is not None:
                undo.enter_context(with_adapter(model, self._adapters[adapter]))
            if window and window != self._own_window:
                undo.enter_context(with_window(model.module, window, model.dtype))
                # The model's own cache would drop what is beyond its own window.
                yield transformers.DynamicCache
            else:
                yield lambda: None

    def _continue(self, request: Request, new_cache: Callable[[], Any], prompt: Tokens) -> Generation:
        """A model that hands back no cache reads its sequences whole at each step."""
        search = Search(replace(request, prompts=[prompt]))
        first, routing, cache = self._read(prompt, request.scored_positions, new_cache(), request.new_tokens > 1)
        logits, ids = [request.keep(first)], torch.tensor([prompt], device=self.model.device)
        del first
        for remaining in reversed(range(request.new_tokens)):
            parents, tokens = torch.tensor(search.advance(logits), device=self.model.device).T
            if search.is_finished():
                break
            if remaining:
                ids = torch.cat([ids[parents], tokens[:, None]], dim=1)
                if cache is not None and request.beams > 1:
                    cache.reorder_cache(parents)
                output = self._call(ids, 0 if cache is None else ids.shape[1] - 1, cache, cache is not None)
                logits = list(request.keep(output.logits[:, -1:].float()))
                cache = getattr(output, "past_key_values", None)
        return replace(search.generations()[0], routing=routing)

    def _read(self, tokens: Tokens, rows: int, cache: Any, goes_on: bool) -> tuple[Tensor, Tensor | None, Any]:
        """The logits of the last rows, the routing of all tokens, and the cache."""
        kept: list[Tensor] = []

        def keep(_: int, logits: Tensor) -> None:
            kept.append(logits.to(torch.float32, copy=True))

        routing, cache = self._steps(tokens, cache, goes_on, _last_rows(len(tokens), rows, keep))
        return torch.cat(kept), routing, cache

    def _steps(self, tokens: Tokens, cache: Any, goes_on: bool, take: _OnStep) -> tuple[Tensor | None, Any]:
        """Returns the routing of all tokens, and the cache. A model that hands back none starts again at each step."""
        ids, start, routing = torch.tensor([tokens], device=self.model.device), 0, list[Tensor]()
        for stop in range(_STEP_TOKENS, len(tokens) + _STEP_TOKENS, _STEP_TOKENS):
            ROUTING.set(chosen := list[Tensor]())
            output = self._call(ids[:, :stop], start, cache, goes_on or len(tokens) > _STEP_TOKENS)
            cache = getattr(output, "past_key_values", None)
            take(stop - _STEP_TOKENS, min(stop, len(tokens)), output.logits[0])
            del output
            routing = [*routing * (start > 0), torch.stack(chosen)] if chosen else []
            start = 0 if cache is None else stop
        ROUTING.set(None)
        return torch.cat(routing, dim=1).cpu() if routing else None, cache

    def _in_batches(self, work: Callable[[int], T], sequences: Sequence[Tokens]) -> list[T]:
        def size(index: int) -> int:
            length = len(sequences[index])
            return length if length <= _STEP_TOKENS else _CACHED_TOKEN_WEIGHT * length

        groups = in_groups(range(len(sequences)), size, BATCH_TOKENS)
        return [each for group in groups for each in self.model.run([partial(work, index) for index in group])]

    def _call(self, ids: Tensor, start: int, cache: Any, use_cache: bool) -> Any:
        """The cache has the tokens before `start`."""
        positions = {"position_ids": torch.arange(start, ids.shape[1], device=ids.device).expand(len(ids), -1)}
        return self.model.module(
            input_ids=ids[:, start:],
            attention_mask=torch.ones_like(ids),
            use_cache=use_cache,
            **({} if cache is None else {"past_key_values": cache}),
            # A wrapper would go by what it remembers of the last pass.
            **(positions if start and hasattr(self.model.module.base_model, "rope_deltas") else {}),
        )

    def _with_overflows(
        self, prompts: Sequence[Tokens], generations: list[Generation], adapter: int | None, window: int | None
    ) -> list[Generation]:
        """Reads the same tokens again, and spoils each position whose logits are not finite this time."""
        wide = [each.logits for each in generations if each.logits is not None]
        sequences = [[*prompt, *each.tokens[:-1]] for prompt, each in zip(prompts, generations, strict=True)]
        narrow = self.scored(sequences, list(map(len, wide)), adapter, window, Tensor.isfinite)
        return [
            replace(generation, logits=logits.where(finite.to(logits.device), torch.nan))
            for generation, logits, (finite, _) in zip(generations, wide, narrow, strict=True)
        ]
