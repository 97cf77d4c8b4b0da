"""What the source gives for a task's requests: transformers, with peft for adapters. Only rank 0 uses this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.per_request import with_adapter, with_window
from enginebuild_builder.modeling.runner import Request
from enginebuild_builder.modeling.search import Search

Tokens = Sequence[int]

# Bounds on memory: the tokens in one step, and those whose keys and values are held at once.
_STEP_TOKENS = 2048
_BATCH_TOKENS = 32768


class Oracle:
    """`load` gives the source as a transformers model that computes in float32. It is called only when needed."""

    def __init__(self, job: Job, load: Callable[[], Any], device: torch.device) -> None:
        self._load, self._device = load, device
        self._own_window = None if job.shape.mixed_windows else job.shape.sliding_window
        # The originals, so that a fault in the artifact's copies shows.
        self._adapters = [Path(job.inputs[field].folder) for field in job.spec.adapters()]

    @torch.no_grad()
    def logits(
        self, sequences: Sequence[Tokens], rows: Sequence[int], adapter: int | None, window: int | None
    ) -> list[Tensor]:
        """The logits of the last `rows[i]` positions of each sequence."""
        found: list[list[Tensor]] = [[] for _ in sequences]
        with self._running(adapter, window) as new_cache:
            for batch in _batches(sequences, copies=1):
                # Attention is causal, so padding on the right needs no mask.
                ids = pad_sequence([torch.tensor(sequences[index]) for index in batch], batch_first=True)
                for start, output in self._feed(ids, None, new_cache()):
                    for index, own in zip(batch, output.logits, strict=True):
                        end = len(sequences[index]) - start
                        found[index].append(own[max(end - rows[index], 0) : max(end, 0)].to("cpu", copy=True))
        return [torch.cat(parts) for parts in found]

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[Tokens], new_tokens: int, beams: int, adapter: int | None, window: int | None
    ) -> list[list[int]]:
        """transformers' own generate() reads a prompt whole, and moves its inputs to the weights on the host."""
        found = []
        with self._running(adapter, window) as new_cache:
            for batch in _batches(prompts, copies=beams):
                rows = [torch.tensor(prompts[index]) for index in batch]
                ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
                ids, mask, cache = ids.clamp(min=0), (ids >= 0).long(), new_cache()
                search = Search(Request(prompts[batch.start : batch.stop], new_tokens, beams=beams))
                for _ in range(new_tokens):
                    for _, output in self._feed(ids, mask, cache):
                        cache, last = output.past_key_values, output.logits[:, -1:].to("cpu", copy=True)
                    parents, tokens = torch.tensor(search.advance(list(last))).T
                    if beams > 1:
                        cache.reorder_cache(parents)
                    ids, mask = tokens[:, None], pad(mask[parents], (0, 1), value=1)
                found += [generation.tokens for generation in search.generations()]
        return found

    def _feed(self, ids: Tensor, mask: Tensor | None, cache: Any) -> Iterator[tuple[int, Any]]:
        """The model's output for each run of columns, and where the run starts. `mask` covers the cache too."""
        step = max(_STEP_TOKENS // len(ids), 1)
        for start in range(0, ids.shape[1], step):
            inputs = {"input_ids": ids[:, start : start + step]}
            if mask is not None:
                seen = mask[:, : mask.shape[1] - ids.shape[1] + start + step]
                positions = (seen.cumsum(1) - 1).clamp(min=0)[:, -inputs["input_ids"].shape[1] :]
                inputs |= {"attention_mask": seen, "position_ids": positions}
            inputs = {name: tensor.to(self._device) for name, tensor in inputs.items()}
            output = self._model(**inputs, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            yield start, output

    @cached_property
    def _model(self) -> Any:
        return self._load()

    @contextmanager
    def _running(self, adapter: int | None, window: int | None) -> Iterator[Callable[[], Any]]:
        """Sets the model up for a while, and gives what makes an empty cache for it."""
        with ExitStack() as undo:
            if adapter is not None:
                undo.enter_context(with_adapter(self._model, self._adapters[adapter], self._device))
            if window and window != self._own_window:
                from transformers import DynamicCache

                undo.enter_context(with_window(self._model, window))
                # The model's own cache would drop what is beyond its own window.
                yield DynamicCache
            else:
                yield lambda: None


def _batches(sequences: Sequence[Tokens], copies: int) -> Iterator[range]:
    size = max(_BATCH_TOKENS // (copies * max(map(len, sequences))), 1)
    return (range(len(sequences))[start : start + size] for start in range(0, len(sequences), size))
