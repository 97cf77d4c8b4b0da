"""Runs many batches through a streamed model a layer at a time, so that each weight goes to the device only once.

This shares nothing with calibration's own loop over the layers: a mistake that both made would pass validation.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from enginebuild_builder.modeling.offload import CacheHook, model_inputs, resident

# Gets the padding of the batch that runs next.
OnBatch = Callable[[Tensor], None]

# In these, nothing but the hidden states passes from a layer to the next.
_PLAIN_STACKS = {f"transformers.models.{name}.modeling_{name}" for name in ("llama", "mistral", "qwen2", "qwen3")}


def runs_by_layer(model: Any, longest: int) -> bool:
    """Sequences that fill a sliding window need masks, which are too large to keep for every batch."""
    window = getattr(model.config, "sliding_window", None)
    return type(model).__module__ in _PLAIN_STACKS and not (window and longest >= window)


@torch.no_grad()
def run_by_layer(
    model: Any, batches: Sequence[tuple[Tensor, Tensor]], on_cache: CacheHook | None, on_batch: OnBatch
) -> None:
    """For hooks to watch. A batch is its tokens and their padding. The hidden states of all are held at once."""
    layers = model.base_model.layers
    states: list[Tensor] = []
    options: list[list[dict[str, Any]]] = [[] for _ in layers]

    def note_call(index: int, hidden: Tensor, **given: Any) -> Tensor:
        if index == 0:
            states.append(hidden)
        options[index].append(given)
        return hidden

    # The model itself says what each layer is called with.
    with ExitStack() as stack:
        stack.enter_context(resident(model.get_input_embeddings()))
        for index, layer in enumerate(layers):
            layer.forward = partial(note_call, index)
            stack.callback(delattr, layer, "forward")
        for ids, _ in batches:
            model.base_model(**model_inputs(ids, on_cache))
    for layer, calls in zip(layers, options, strict=True):
        with resident(layer):
            for number, (_, padding) in enumerate(batches):
                on_batch(padding)
                states[number] = layer(states[number], **calls[number])
