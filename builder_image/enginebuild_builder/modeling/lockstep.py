"""Runs several forward passes of one model so that all go through a layer before any goes on.

Each pass is the model's own code in a greenlet, which pauses before each layer. So whatever an architecture hands from
one layer to the next needs no care here, and a layer's weights are read once for all passes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Item = TypeVar("Item")
Result = TypeVar("Result")

_HOST = torch.device("cpu")
# A smaller tensor may be the model's own, and is not worth moving.
_LEAST_PARKED = 1 << 16


class Position(NamedTuple):
    """All that a later process needs to take a pass up again."""

    layer: int
    # Of the layer before.
    output: Any
    # The arguments that layers fill in for later ones, such as keys that they share.
    shared: Mapping[str, Mapping[Any, Any]]


class _Request(NamedTuple):
    order: tuple[int, ...]
    work: Callable[[list[Any]], Sequence[Any]]
    item: object


class Pass(greenlet):  # type: ignore[misc]
    """`function` may call the model any number of times. With `start`, the layers before it are skipped."""

    def __init__(self, function: Callable[[], object], start: Position | None = None) -> None:
        super().__init__()
        self._function, self._start = function, start
        self.result: Any = None
        # The layer that it waits for, and within a layer the work.
        self.layer: int | None = None
        self.request: _Request | None = None
        # Of the last layer that it went through.
        self.output: Any = None
        self._position: Position | None = None
        self._handed_on = (0, 0)
        self._given: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def run(self) -> None:
        try:
            self.result = self._function()
        finally:
            self.output = self._position = None

    def through(self, layer: int, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Stands in for a layer's forward."""
        shared = {name: each for name, each in kwargs.items() if isinstance(each, Mapping)}
        if self._start and layer < self._start.layer:
            device = _tensors((args, kwargs))[0].device
            self._start = tree_map_only(Tensor, lambda each: each.to(device), self._start)
            for name, each in shared.items():
                each.update(self._start.shared[name])  # type: ignore[attr-defined]
            return self._start.output
        self._start, given = None, _tensors((args, kwargs))
        self._note(given)
        # Where the model computes between its layers, their outputs alone do not say where a pass is.
        if self._position and (id(given[0]), given[0]._version) != self._handed_on:
            self._position = None
        self.wait(layer)
        self.output = output = forward(*args, **kwargs)
        hidden = _tensors(output)[0]
        self._note(_tensors([output, *map(dict, shared.values())]))
        self._position, self._handed_on = Position(layer + 1, output, shared), (id(hidden), hidden._version)
        return output

    def wait(self, layer: int) -> None:
        self.layer = layer
        self.pause()

    def pause(self) -> Any:
        assert self.parent is not None
        return self.parent.switch()

    def position(self) -> Position | None:
        """None where the pass cannot be taken up again from here."""
        if self._position is None:
            return None
        return self._position._replace(shared={name: dict(each) for name, each in self._position.shared.items()})

    def move(self, device: torch.device) -> None:
        """Moves what the layers were handed and have made, while the pass waits."""
        for tensor in self._given.values():
            tensor.data = tensor.data.to(device)

    def _note(self, tensors: Iterable[Tensor]) -> None:
        self._given.update((id(each), each) for each in tensors if each.is_cuda and each.numel() >= _LEAST_PARKED)

    def end(self) -> None:
        if self:
            self.throw()


def current() -> Pass:
    found = getcurrent()
    assert isinstance(found, Pass), "a streamed model runs only inside a pass"
    return found


def pooled(order: tuple[int, ...], work: Callable[[list[Item]], Sequence[Result]], item: Item) -> Result:
    """`work` is done once for the items of all passes that ask with this `order`. Lower orders come first."""
    own = current()
    own.request = _Request(order, work, item)
    result: Result = own.pause()
    return result


def advance(passes: Iterable[Pass]) -> None:
    """Runs each pass until it waits for a layer, or ends."""
    waiting = list(passes)
    for each in waiting:
        each.layer = None
        each.switch()
    while asking := {each: each.request for each in waiting if each.request}:
        first = min(asking.values(), key=lambda request: request.order)
        served = [each for each, request in asking.items() if request.order == first.order]
        results = first.work([asking[each].item for each in served])
        del asking, first
        for each, result in zip(served, results, strict=True):
            each.request = None
            each.switch(result)


def advance_in_waves(waves: Sequence[list[Pass]], device: torch.device) -> None:
    """With several waves, only the one that runs has its tensors on the device."""
    for wave in waves:
        for each in wave * (len(waves) > 1):
            each.move(device)
        advance(wave)
        for each in wave * (len(waves) > 1):
            each.move(_HOST)


def _tensors(values: object) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]
