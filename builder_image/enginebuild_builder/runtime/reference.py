"""Runs a checkpoint's rank files in PyTorch, with tensor, pipeline and context parallelism across the MPI ranks."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from enginebuild_api.layout import Place
from enginebuild_builder.runtime.checkpoint import EMBEDDING, FINAL_NORM, HEAD, CheckpointConfig
from enginebuild_builder.runtime.decoder import DecoderLayer, KVCache, Step, rms_norm
from enginebuild_builder.runtime.group import Group
from enginebuild_builder.runtime.linear import Linear, Weights
from enginebuild_builder.runtime.rope import Rope
from enginebuild_builder.runtime.runner import Generation, Request

Batch = Sequence[Sequence[int]]


class ReferenceRunner:
    """`window` is how many tokens each one attends to. As in TensorRT-LLM, it is no part of the checkpoint."""

    def __init__(
        self,
        config: CheckpointConfig,
        shard: Mapping[str, Tensor],
        world: Group,
        device: torch.device,
        window: int | None,
    ) -> None:
        layout = config.layout
        place = layout.place_of(world.rank)
        self._config, self._world, self._device, self._place = config, world, device, place
        self._tensor = world.split(layout.rank_at(place._replace(tensor=0)))
        self._context = world.split(layout.shard_of(world.rank))
        self._rope = Rope(config.head_size, config.rotary_base, config.rotary_scaling, config.max_position_embeddings)
        self._weights = Weights(shard, config.torch_dtype, device)
        self._layers = [
            DecoderLayer(config, self._weights, index, self._tensor, window)
            for index in range(len(layout.layers_of(place.pipeline, config.num_hidden_layers)))
        ]

    @torch.inference_mode()
    def generate(self, request: Request) -> list[Generation]:
        caches = [KVCache() for _ in request.prompts]
        batch, steps, chosen = request.prompts, [], []
        for _ in range(request.new_tokens):
            logits = self._forward(batch, caches, request.scored_positions)
            batch = self._world.broadcast([[int(rows[-1].argmax())] for rows in logits])
            steps.append(logits)
            chosen.append(batch)
        return [
            Generation([batch[index][0] for batch in chosen], torch.cat(rows))
            for index, rows in enumerate(zip(*steps, strict=True))
        ]

    def close(self) -> None:
        del self._layers, self._weights
        self._tensor.free()
        self._context.free()

    def _forward(self, batch: Batch, caches: list[KVCache], scored: int) -> list[Tensor]:
        """Appends tokens to each sequence. Rank 0 gets the logits of the last `scored` of them; the others nothing."""
        config, layout, stage = self._config, self._config.layout, self._place.pipeline
        step = self._step(batch, caches)
        if stage == 0:
            packed = [token for tokens in batch for token in tokens]
            hidden = self._embed(packed[step.mine.start : step.mine.stop])
        else:
            hidden = self._world.receive((len(step.mine), config.hidden_size), self._peer(stage - 1)).to(self._device)
        for layer in self._layers:
            hidden = layer(hidden, step)
        for cache, tokens in zip(caches, batch, strict=True):
            cache.length += len(tokens)

        wanted = [span[-scored:] for span in step.spans]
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
                return list(logits.cpu().split(counts))
            if self._world.rank == speaker:
                self._world.send(logits, 0)
        return []

    def _step(self, batch: Batch, caches: list[KVCache]) -> Step:
        ends = list(accumulate(map(len, batch), initial=0))
        cuts = [ends[-1] * rank // self._context.size for rank in range(self._context.size + 1)]
        runs = [range(*pair) for pair in pairwise(cuts)]
        mine = runs[self._context.rank]
        tables = [
            self._rope.table(range(cache.length, cache.length + len(tokens)))
            for cache, tokens in zip(caches, batch, strict=True)
        ]
        return Step(
            caches=caches,
            spans=[range(*pair) for pair in pairwise(ends)],
            context=self._context,
            shares=[len(run) for run in runs],
            mine=mine,
            rope_table=torch.cat(tables)[mine.start : mine.stop].to(self._device),
        )

    def _embed(self, tokens: list[int]) -> Tensor:
        table = self._weights.tensors[EMBEDDING]
        ids = torch.tensor(tokens, dtype=torch.long, device=self._device)
        if not self._config.use_parallel_embedding:
            return table[ids].float()
        elsewhere = ids // len(table) != self._place.tensor
        return self._tensor.sum(table[ids % len(table)].float().masked_fill(elsewhere[:, None], 0))

    def _logits(self, hidden: Tensor) -> Tensor:
        part = Linear(self._weights, HEAD)(rms_norm(hidden, self._weights.tensors[FINAL_NORM], self._config))
        padded = self._tensor.concatenate(part.T, [part.shape[1]] * self._tensor.size).T
        return padded[:, : self._config.vocab_size]

    def _peer(self, stage: int) -> int:
        return self._config.layout.rank_at(self._place._replace(pipeline=stage))
