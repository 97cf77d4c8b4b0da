"""Takes batches of tokens through a streamed model's decoder layers, and lets the caller work between the layers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor

from enginebuild_builder.modeling.lockstep import Pass, Position, advance_in_waves
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.system.groups import in_groups

# The number of the batch that is running.
BATCH: ContextVar[int] = ContextVar("batch")
# The batches stay on a GPU between layers as far as they fit this share of its memory.
_SHARE = 0.25
# How many tensors as large as its hidden states a batch holds: between layers, and while it waits for experts.
_DENSE_COPIES, _EXPERT_COPIES = 3, 6


class CalibrationRun:
    def __init__(
        self,
        model: StreamedModel,
        batches: Mapping[int, Tensor],
        room: int | None,
        starts: Mapping[int, Position] | None = None,
    ) -> None:
        """`room` is the GPU's usable memory."""
        self._model = model
        self.passes = {
            number: Pass(partial(self._feed, number, tokens), starts[number] if starts else None)
            for number, tokens in batches.items()
        }
        copies = _EXPERT_COPIES if any(layer.experts for layer in model.layers) else _DENSE_COPIES
        token_bytes = copies * model.module.get_input_embeddings().weight.shape[1] * model.dtype.itemsize
        most = int(_SHARE * room / token_bytes) if room else sum(map(Tensor.numel, batches.values()))
        self._waves = in_groups(batches, lambda number: batches[number].numel(), most)

    def layers(self, first: int = 0) -> Iterator[Layer]:
        """Each while it has its weights."""
        model = self._model
        model.load_outside(decoder_only=True)
        with model.running(list(self.passes.values())):
            self._advance(list(self.passes))
            for layer in model.layers[first:]:
                with model.loaded(layer.index):
                    yield layer

    def through(self, layer: Layer, numbers: Iterable[int]) -> None:
        """Runs the batches that wait for this layer. A model may skip one, as some do where there is no image."""
        self._advance([number for number in numbers if self.passes[number].layer == layer.index])

    def _advance(self, numbers: Sequence[int]) -> None:
        chosen = set(numbers)
        waves = [[self.passes[number] for number in wave if number in chosen] for wave in self._waves]
        advance_in_waves(waves, self._model.device)

    def _feed(self, number: int, tokens: Tensor) -> None:
        BATCH.set(number)
        tokens = tokens.to(self._model.device)
        # Without a mask of ones, transformers 4 makes a square one for each batch.
        self._model.module(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)


def magnitudes(values: Tensor) -> Tensor:
    """The largest in each channel. A GPU finds them in one pass, and a CPU is several times faster with two."""
    values = values.flatten(end_dim=-2)
    if values.is_cuda:
        largest: Tensor = torch.linalg.vector_norm(values, torch.inf, dim=0)
        return largest
    return values.amax(0).maximum(-values.amin(0))
