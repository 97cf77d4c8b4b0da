"""Runs a transformers model one decoder layer at a time, so that the device never holds more than two."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from enginebuild_builder.quantize.conveyor import Conveyor, moved
from enginebuild_builder.quantize.finite import require_finite

_CACHE_ARGUMENTS = ("past_key_values", "past_key_value")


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

    def advance(self, layer: nn.Module, index: int, device: torch.device, kv_cache: object = None) -> Tensor:
        """Passes through layer `index`, which is on `device`. The batch itself stays where it is."""
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(device), self.calls[index])
        kwargs |= {name: kv_cache for name in _CACHE_ARGUMENTS if name in kwargs}
        output = layer(self.hidden.to(device), *args, **kwargs)
        self.hidden = (output if isinstance(output, Tensor) else output[0]).to(self.hidden.device)
        return self.hidden


class Layers:
    def __init__(self, model: Any, path: str, dtype: torch.dtype) -> None:
        """`model` is on the host, and `path` names its list of decoder layers."""
        self.path = path
        self._model, self._dtype = model, dtype
        self._layers: list[nn.Module] = list(model.get_submodule(path))
        self._returns_tensor = isinstance(self._first_output(), Tensor)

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
        found = cls(model, path, dtype)
        return found if len(found.probe().calls) == count else None

    def probe(self) -> Batch:
        return self.enter(torch.zeros(1, 2, dtype=torch.long))

    def enter(self, tokens: Tensor) -> Batch:
        """Runs what comes before the first layer."""
        batch = Batch(tokens, [])

        def record(index: int, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
            if index and hidden_states is not batch.hidden:
                raise _StopError
            batch.hidden = hidden_states
            batch.calls.append((args, kwargs))
            if index == len(self._layers) - 1:
                raise _StopError
            return hidden_states if self._returns_tensor else (hidden_states,)

        with ExitStack() as stack, suppress(_StopError):
            embedding = self._model.get_input_embeddings()
            stack.enter_context(embedding.register_forward_hook(lambda _, args, output: output.to(self._dtype)))
            for index, layer in enumerate(self._layers):
                stack.enter_context(patch.object(layer, "forward", partial(record, index)))
            self._model(input_ids=tokens, use_cache=False)
        batch.hidden = batch.hidden.to(self._dtype)
        return batch

    def on(self, device: torch.device) -> Iterator[tuple[int, nn.Module]]:
        """Each layer in turn, on the device. The next is read meanwhile, and the last is then gone for good."""
        conveyor = Conveyor(device)
        conveyor.start(partial(self._load, 0, device))
        for index, layer in enumerate(self._layers):
            conveyor.wait()
            if index + 1 < len(self._layers):
                conveyor.start(partial(self._load, index + 1, device))
            yield index, layer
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

    def _first_output(self) -> Any:
        outputs = []

        def keep(_: nn.Module, args: object, output: object) -> None:
            outputs.append(output)
            raise _StopError

        with self._layers[0].register_forward_hook(keep), suppress(_StopError):
            self._model(input_ids=torch.zeros(1, 2, dtype=torch.long), use_cache=False)
        return outputs[0]
