"""Runs a checkpoint's rank files in PyTorch, with tensor, pipeline and context parallelism across the MPI ranks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, pairwise

import torch
from torch import Tensor

from enginebuild_api.hardware.layout import Place
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import CheckpointConfig
from enginebuild_builder.modeling.reference.decoder import DecoderLayer, KVCache, Step, rms_norm
from enginebuild_builder.modeling.reference.experts import experts_apart
from enginebuild_builder.modeling.reference.linear import Linear, Weights
from enginebuild_builder.modeling.reference.lora import Adapter, load_adapter
from enginebuild_builder.modeling.reference.rank_files import EMBEDDING, FINAL_NORM, HEAD
from enginebuild_builder.modeling.reference.rope import Rope
from enginebuild_builder.modeling.runner import PIECE, Generation, OnLogits, Request, Serving, Tokens
from enginebuild_builder.modeling.search import Search
from enginebuild_builder.system.groups import in_groups

# Attention's memory grows with a step's tokens times the sequence's, so a long prompt is always read in pieces.
_LONGEST_CHUNK = 1024
# The tokens of all sequences in one step of scoring.
_SCORING_STEP = 3072


@dataclass(frozen=True)
class _NewTokens:
    """Of one sequence."""

    tokens: Sequence[int]
    cache: KVCache
    adapter: int | None
    # How many of the last ones to return logits for.
    scored: int = 1
    # Each step adds the experts that this stage chose, as [token, layer, choice].
    routing: list[Tensor] = field(default_factory=list)


def _chunks(feed: _NewTokens) -> Iterator[_NewTokens]:
    """They share the sequence's keys and values, so each layer must read them in order."""
    length = len(feed.tokens)
    for start in range(0, length, _LONGEST_CHUNK):
        stop = min(start + _LONGEST_CHUNK, length)
        scored = max(stop - max(start, length - feed.scored), 0)
        yield replace(feed, tokens=feed.tokens[start:stop], cache=KVCache(start, feed.cache.layers), scored=scored)


class ReferenceRunner:
    """`window` is how many tokens each one attends to. As in TensorRT-LLM, it is no part of the checkpoint."""

    def __init__(
        self,
        config: CheckpointConfig,
        shard: Mapping[str, Tensor],
        world: Group,
        device: torch.device,
        window: int | None,
        serving: Serving | None = None,
        streamed: bool = False,
    ) -> None:
        layout = config.layout
        place = layout.place_of(world.rank)
        self._config, self._world, self._device, self._place = config, world, device, place
        self._window, self._serving = window, serving or Serving()
        self._adapters: dict[int, Adapter] = {}
        # The last request's prompts, each with its adapter and window.
        self._reusable: dict[tuple[object, ...], KVCache] = {}
        self._tensor = world.split(layout.rank_at(place._replace(tensor=0)))
        self._context = world.split(layout.shard_of(world.rank))
        self._rope = Rope(config.head_size, config.rotary_base, config.rotary_scaling, config.max_position_embeddings)
        self._weights = Weights(experts_apart(shard, config, world.rank), config, device, streamed)
        self._layers = [
            DecoderLayer(config, self._weights, index, self._tensor)
            for index in range(len(layout.layers_of(place.pipeline, config.num_hidden_layers)))
        ]

    @torch.inference_mode()
    def generate(self, request: Request) -> list[Generation]:
        search, window = Search(request), request.window or self._window
        feeds, logits = self._read_prompts(request, window)
        routing = self._routing(feeds)
        with self._weights.reused(self._cache_bytes(request)):
            for remaining in reversed(range(request.new_tokens)):
                moves = search.advance(logits) if self._world.rank == 0 else []
                if not (moves := self._world.broadcast([] if self._world.rank or search.is_finished() else moves)):
                    break
                feeds = [
                    _NewTokens([token], feeds[parent].cache.prefix(feeds[parent].cache.length), feeds[parent].adapter)
                    for parent, token in moves
                ]
                if remaining:
                    logits = list(map(request.keep, self._forward(feeds, window)))
        if self._world.rank:
            return []
        return [replace(each, routing=chosen) for each, chosen in zip(search.generations(), routing, strict=True)]

    @torch.inference_mode()
    def score(self, sequences: Sequence[Tokens], rows: Sequence[int], take: OnLogits) -> list[Tensor | None]:
        """All steps go through a layer before any goes on, so its weights are read once and its KV cache is dropped."""
        whole = [_NewTokens(tokens, KVCache(), None, count) for tokens, count in zip(sequences, rows, strict=True)]
        chunks = [chunk for feed in whole for chunk in _chunks(feed)]
        groups = in_groups(chunks, lambda chunk: len(chunk.tokens), _SCORING_STEP)
        steps = [self._step(feeds, self._window) for feeds in groups]
        states = [self._enter(feeds, step) for feeds, step in zip(groups, steps, strict=True)]
        for layer in self._layers:
            for number, step in enumerate(steps):
                states[number] = layer(states[number], step)
            for feed in whole:
                feed.cache.layers.clear()
        left = [self._leave(feeds, step, states.pop(0)) for feeds, step in zip(groups, steps, strict=True)]
        held = [each for each in left if each is not None]
        scored = torch.cat(held) if held else None
        del left, held
        places = [(index, row) for index, count in enumerate(rows) for row in range(count)]
        for start in range(0, len(places), PIECE):
            piece = places[start : start + PIECE]
            logits = self._head(None if scored is None else scored[start : start + PIECE], len(piece))
            if logits is not None:
                runs = [list(run) for _, run in groupby(piece, key=lambda place: place[0])]
                for run, own in zip(runs, logits.split(list(map(len, runs))), strict=True):
                    take(*run[0], own)
        return self._routing(whole)

    def close(self) -> None:
        del self._layers, self._weights, self._adapters, self._reusable
        self._tensor.free()
        self._context.free()
        torch.cuda.empty_cache()

    def _cache_bytes(self, request: Request) -> int:
        """Of this rank's keys and values, once every beam is at its end."""
        config, tokens = self._config, sum(len(prompt) + request.new_tokens for prompt in request.prompts)
        values = 2 * len(self._layers) * config.per_rank(config.num_key_value_heads) * config.head_size
        return request.beams * tokens * values * torch.float32.itemsize

    def _read_prompts(self, request: Request, window: int | None) -> tuple[list[_NewTokens], list[Tensor]]:
        """Fills each prompt's cache, a chunk at a time. Rank 0 also gets the logits of its scored positions."""
        chunk = min(self._serving.chunk or _LONGEST_CHUNK, _LONGEST_CHUNK)
        keys = [(request.adapter_of(index), window, *prompt) for index, prompt in enumerate(request.prompts)]
        prompts = []
        for index, (prompt, key) in enumerate(zip(request.prompts, keys, strict=True)):
            scored = min(request.scored_positions, len(prompt))
            cache = self._reusable[key].prefix(len(prompt) - scored) if key in self._reusable else KVCache()
            prompts.append(_NewTokens(prompt, cache, request.adapter_of(index), scored))
        rows: list[list[Tensor]] = [[] for _ in prompts]
        while unread := {index: feed for index, feed in enumerate(prompts) if feed.cache.length < len(feed.tokens)}:
            pieces = []
            for feed in unread.values():
                start, stop = feed.cache.length, min(feed.cache.length + chunk, len(feed.tokens))
                scored = stop - max(start, len(feed.tokens) - feed.scored)
                pieces.append(replace(feed, tokens=feed.tokens[start:stop], scored=max(scored, 1)))
            for index, logits in zip(unread, self._forward(pieces, window), strict=False):
                rows[index].append(request.keep(logits))
        if self._serving.reuse:
            self._reusable = {key: feed.cache for key, feed in zip(keys, prompts, strict=True)}
        return prompts, [torch.cat(parts)[-feed.scored :] for parts, feed in zip(rows, prompts, strict=True) if parts]

    def _routing(self, prompts: Sequence[_NewTokens]) -> list[Tensor | None]:
        """Of all stages. None for a dense model, and for a prompt whose start was reused."""
        if self._config.dense:
            return [None] * len(prompts)
        speaks = self._place.tensor == self._place.context == 0
        stages = filter(None, self._world.collect([torch.cat(feed.routing) for feed in prompts if speaks]))
        joined = (torch.cat(parts, dim=1).transpose(0, 1) for parts in zip(*stages, strict=True))
        return [each if each.shape[1] == len(feed.tokens) else None for each, feed in zip(joined, prompts, strict=True)]

    def _forward(self, feeds: Sequence[_NewTokens], window: int | None) -> list[Tensor]:
        """Appends tokens to each sequence. Rank 0 gets the logits of the scored ones; the others nothing."""
        step = self._step(feeds, window)
        hidden = self._enter(feeds, step)
        for layer in self._layers:
            hidden = layer(hidden, step)
        for feed in feeds:
            feed.cache.length += len(feed.tokens)
        counts = [feed.scored for feed in feeds]
        logits = self._head(self._leave(feeds, step, hidden), sum(counts))
        return [] if logits is None else list(logits.split(counts))

    def _enter(self, feeds: Sequence[_NewTokens], step: Step) -> Tensor:
        """The hidden states that this stage starts from."""
        if stage := self._place.pipeline:
            shape = (len(step.mine), self._config.hidden_size)
            return self._world.receive(shape, self._peer(stage - 1)).to(self._device)
        packed = [token for feed in feeds for token in feed.tokens]
        return self._embed(packed[step.mine.start : step.mine.stop])

    def _leave(self, feeds: Sequence[_NewTokens], step: Step, hidden: Tensor) -> Tensor | None:
        """Hands the states to the next stage. The ranks that apply the head get those of the scored tokens."""
        if step.routing:
            chosen = self._context.concatenate(torch.stack(step.routing, dim=1).float(), step.shares).int().cpu()
            for feed, span in zip(feeds, step.spans, strict=True):
                feed.routing.append(chosen[span.start : span.stop])
        if (stage := self._place.pipeline) < self._config.layout.pipeline - 1:
            self._world.send(hidden, self._peer(stage + 1))
            return None
        hidden = self._context.concatenate(hidden, step.shares)
        wanted = [row for span, feed in zip(step.spans, feeds, strict=True) for row in span[len(span) - feed.scored :]]
        return hidden[wanted] if self._place.context == 0 else None

    def _head(self, hidden: Tensor | None, count: int) -> Tensor | None:
        """Rank 0 gets the logits of the `count` states that the last stage has."""
        layout = self._config.layout
        speaker = layout.rank_at(Place(layout.pipeline - 1, 0, 0))
        if hidden is None:
            return self._world.receive((count, self._config.vocab_size), speaker) if self._world.rank == 0 else None
        logits = self._logits(hidden)
        if self._world.rank == speaker != 0:
            self._world.send(logits, 0)
        return logits if self._world.rank == 0 else None

    def _step(self, feeds: Sequence[_NewTokens], window: int | None) -> Step:
        ends = list(accumulate((len(feed.tokens) for feed in feeds), initial=0))
        spans = [range(*pair) for pair in pairwise(ends)]
        cuts = [ends[-1] * rank // self._context.size for rank in range(self._context.size + 1)]
        runs = [range(*pair) for pair in pairwise(cuts)]
        mine = runs[self._context.rank]
        tables = [self._rope.table(range(feed.cache.length, feed.cache.length + len(feed.tokens))) for feed in feeds]
        return Step(
            caches=[feed.cache for feed in feeds],
            spans=spans,
            context=self._context,
            shares=[len(run) for run in runs],
            mine=mine,
            rope_table=torch.cat(tables)[mine.start : mine.stop].to(self._device),
            window=window,
            adapters=[
                (slice(max(span.start - mine.start, 0), max(span.stop - mine.start, 0)), self._adapter(feed.adapter))
                for span, feed in zip(spans, feeds, strict=True)
                if feed.adapter is not None
            ],
        )

    def _adapter(self, position: int) -> Adapter:
        if position not in self._adapters:
            folder = self._serving.adapters[position]
            self._adapters[position] = load_adapter(folder, self._config, self._world.rank, self._device)
        return self._adapters[position]

    def _embed(self, tokens: list[int]) -> Tensor:
        table = self._weights.tensors[EMBEDDING]
        ids = torch.tensor(tokens, dtype=torch.long, device=table.device)
        if not self._config.use_parallel_embedding:
            return table[ids].to(self._device).float()
        elsewhere = ids // len(table) != self._place.tensor
        return self._tensor.sum(table[ids % len(table)].float().masked_fill(elsewhere[:, None], 0).to(self._device))

    def _logits(self, hidden: Tensor) -> Tensor:
        part = Linear(self._weights, HEAD)(rms_norm(hidden, self._weights.tensors[FINAL_NORM], self._config))
        padded = self._tensor.concatenate(part.T, [part.shape[1]] * self._tensor.size).T
        return padded[:, : self._config.vocab_size]

    def _peer(self, stage: int) -> int:
        return self._config.layout.rank_at(self._place._replace(pipeline=stage))
