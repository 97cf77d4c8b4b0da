"""Runs a checkpoint's rank files in PyTorch, with tensor, pipeline and context parallelism across the MPI ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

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
from enginebuild_builder.modeling.runner import Generation, Request, Serving
from enginebuild_builder.modeling.search import Search

# Attention's memory grows with a step's tokens times the sequence's, so a long prompt is always read in pieces.
_LONGEST_CHUNK = 1024


@dataclass(frozen=True)
class _NewTokens:
    """Of one sequence."""

    tokens: Sequence[int]
    cache: KVCache
    adapter: int | None
    # How many of the last ones to return logits for. At least one.
    scored: int = 1
    # Each step adds the experts that this stage chose, as [token, layer, choice].
    routing: list[Tensor] = field(default_factory=list)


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
        for remaining in reversed(range(request.new_tokens)):
            moves = self._world.broadcast(search.advance(logits) if self._world.rank == 0 else None)
            feeds = [
                _NewTokens([token], feeds[parent].cache.prefix(feeds[parent].cache.length), feeds[parent].adapter)
                for parent, token in moves
            ]
            if remaining:
                logits = list(map(request.keep, self._forward(feeds, window)))
        if self._world.rank:
            return []
        return [replace(each, routing=chosen) for each, chosen in zip(search.generations(), routing, strict=True)]

    def close(self) -> None:
        del self._layers, self._weights, self._adapters, self._reusable
        self._tensor.free()
        self._context.free()
        torch.cuda.empty_cache()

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
        config, layout, stage = self._config, self._config.layout, self._place.pipeline
        step = self._step(feeds, window)
        if stage == 0:
            packed = [token for feed in feeds for token in feed.tokens]
            hidden = self._embed(packed[step.mine.start : step.mine.stop])
        else:
            hidden = self._world.receive((len(step.mine), config.hidden_size), self._peer(stage - 1)).to(self._device)
        for layer in self._layers:
            hidden = layer(hidden, step)
        for feed in feeds:
            feed.cache.length += len(feed.tokens)
        if step.routing:
            chosen = self._context.concatenate(torch.stack(step.routing, dim=1).float(), step.shares).int().cpu()
            for feed, span in zip(feeds, step.spans, strict=True):
                feed.routing.append(chosen[span.start : span.stop])

        wanted = [span[-feed.scored :] for span, feed in zip(step.spans, feeds, strict=True)]
        counts = [len(rows) for rows in wanted]
        speaker = layout.rank_at(Place(layout.pipeline - 1, 0, 0))
        if stage < layout.pipeline - 1:
            self._world.send(hidden, self._peer(stage + 1))
            if self._world.rank == 0:
                return list(self._world.receive((sum(counts), config.vocab_size), speaker).split(counts))
            return []
        hidden = self._context.concatenate(hidden, step.shares)
        if self._place.context == 0:
            logits = self._logits(hidden[[row for rows in wanted for row in rows]])
            if self._world.rank == 0:
                return list(logits.split(counts))
            if self._world.rank == speaker:
                self._world.send(logits, 0)
        return []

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
