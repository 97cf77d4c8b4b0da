"""Runs a transformers model one decoder layer at a time, for calibration and for validation.

The model itself says what each layer is called with. Each layer then goes to the device once, for all batches.
"""

from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from enginebuild_builder.modeling.copies import CopyStream, moved
from enginebuild_builder.modeling.finite import require_finite
from enginebuild_builder.modeling.offload import resident
from enginebuild_builder.modeling.versions import CACHE_ARGUMENTS


class _StopError(Exception):
    """Ends a forward pass that has given all that is wanted of it."""


@dataclass
class Batch:
    """Tokens on their way through the layers."""

    hidden: Tensor
    # What the model passes to each layer beside the hidden states, such as a mask and rope's angles.
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]]

    def to(self, device: torch.device) -> "Batch":
        # Tensors hash by identity, so one that all layers share is moved once.
        move = cache(partial(moved, device=device))
        return Batch(move(self.hidden), tree_map_only(Tensor, move, self.calls))


@dataclass(frozen=True)
class Layer:
    """A decoder layer, while it is on the device."""

    index: int
    # Such as model.layers.3.
    path: str
    module: nn.Module
    device: torch.device

    def tensors(self) -> dict[str, Tensor]:
        return self.module.state_dict(prefix=f"{self.path}.")

    def run(self, batch: Batch, kv_cache: object = None) -> Tensor:
        """Advances the batch, which stays where it is."""
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(self.device), batch.calls[self.index])
        kwargs |= {name: kv_cache for name in CACHE_ARGUMENTS if name in kwargs}
        output = self.module(batch.hidden.to(self.device), *args, **kwargs)
        batch.hidden = (output if isinstance(output, Tensor) else output[0]).to(batch.hidden.device)
        return batch.hidden


class Layers:
    def __init__(self, model: Any, path: str, dtype: torch.dtype | None = None, returns_tensor: bool = True) -> None:
        """`path` names the list of decoder layers. Without `dtype`, the model is one that `offloaded` has set up."""
        self._model, self._dtype, self._returns_tensor = model, dtype, returns_tensor
        self._layers: list[nn.Module] = list(model.get_submodule(path))
        self.path, self.count = path, len(self._layers)

    @classmethod
    def of(cls, model: Any, count: int, stored: Collection[str], dtype: torch.dtype) -> "Layers | None":
        """None unless the layers are a plain sequence of linear modules that the files hold under the same names."""
        lists = (name for name, each in model.named_modules() if isinstance(each, nn.ModuleList) and len(each) == count)
        if (path := next(lists, None)) is None:
            return None
        layers = model.get_submodule(path)
        if not all(name in stored for name in layers.state_dict(prefix=f"{path}.")):
            return None
        if not any(isinstance(module, nn.Linear) for module in layers.modules()):
            return None
        found = cls(model, path, dtype, isinstance(_first_output(model, layers[0]), Tensor))
        return found if len(found.probe().calls) == count else None

    def probe(self) -> Batch:
        return self.enter(torch.zeros(1, 2, dtype=torch.long))

    def enter(self, tokens: Tensor, attention_mask: Tensor | None = None) -> Batch:
        """Runs what comes before the first layer."""
        batch = Batch(tokens, [])

        def record(index: int, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
            if index and hidden_states is not batch.hidden:
                raise _StopError
            batch.hidden = hidden_states
            batch.calls.append((args, kwargs))
            if index == self.count - 1:
                raise _StopError
            return hidden_states if self._returns_tensor else (hidden_states,)

        with ExitStack() as stack, suppress(_StopError):
            embedding = self._model.get_input_embeddings()
            stack.enter_context(embedding.register_forward_hook(lambda _, args, output: output.to(self._dtype)))
            for index, layer in enumerate(self._layers):
                # Deleting it uncovers the class's own.
                layer.forward = partial(record, index)
                stack.callback(delattr, layer, "forward")
            self._model(input_ids=tokens, attention_mask=attention_mask, use_cache=False)
        batch.hidden = batch.hidden.to(self._dtype)
        return batch

    def on(self, device: torch.device) -> Generator[Layer]:
        """Each layer in turn. Unless the model is offloaded, the next is prefetched, and the last is gone for good."""
        placed = self._prefetched(device) if self._dtype else self._resident()
        for index, module in enumerate(placed):
            yield Layer(index, f"{self.path}.{index}", module, device)

    def _resident(self) -> Iterator[nn.Module]:
        for layer in self._layers:
            with resident(layer):
                yield layer

    def _prefetched(self, device: torch.device) -> Iterator[nn.Module]:
        prefetcher = CopyStream(device)
        prefetcher.start(partial(self._load, 0, device))
        for index, layer in enumerate(self._layers):
            prefetcher.wait()
            if index + 1 < self.count:
                prefetcher.start(partial(self._load, index + 1, device))
            yield layer
            layer.to("meta")

    def _load(self, index: int, device: torch.device) -> None:
        layer = self._layers[index]
        for parameter in layer.parameters():
            # A copy on the host too, since ModelOpt changes weights in place.
            parameter.data = moved(parameter.data, device).to(self._dtype, copy=device.type == "cpu")
        layer.to(device)
        require_finite(layer.state_dict(prefix=f"{self.path}.{index}."))
        if device.type == "cuda":
            for tensor in (*layer.parameters(), *layer.buffers()):
                tensor.record_stream(torch.cuda.default_stream(device))


def _first_output(model: Any, layer: nn.Module) -> object:
    outputs = []

    def keep(_: nn.Module, args: object, output: object) -> None:
        outputs.append(output)
        raise _StopError

    with layer.register_forward_hook(keep), suppress(_StopError):
        model(input_ids=torch.zeros(1, 2, dtype=torch.long), use_cache=False)
    return outputs[0]
