"""A transformers model of any size on one device. A decoder layer has its weights only while passes go through it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.contents import missing_tensor
from enginebuild_builder.checkpoint.experts import StoredExperts
from enginebuild_builder.modeling.experts import Experts, can_stream
from enginebuild_builder.modeling.lockstep import Pass, Position, advance, current
from enginebuild_builder.modeling.versions import Conversion, conversions, kept_in_float32
from enginebuild_builder.modeling.weights import Weights

T = TypeVar("T")

# The second holds its weight as [inputs, outputs].
LINEARS = (nn.Linear, Conv1D)
_LAYER = re.compile(r".*?\.\d+(?=\.)")


@dataclass(eq=False)
class Layer:
    index: int
    # In the model, such as model.layers.3. Its files may name it otherwise.
    path: str
    module: nn.Module
    experts: Experts | None = None
    conversions: list[Conversion] = field(default_factory=list)

    def linears(self) -> dict[str, nn.Module]:
        """By their names in the layer. Routed experts are not among them."""
        return {name: module for name, module in self.module.named_modules() if isinstance(module, LINEARS)}


class StreamedModel:
    """`outline` has no weights. A weight that is not on the device reads as NaN, so that no use of one goes unseen."""

    def __init__(self, outline: Any, layers: int, weights: Weights) -> None:
        self.module, self.weights, self.device, self.dtype = outline.eval(), weights, weights.device, weights.dtype
        path = _layers_path(outline, layers)
        self._decoder = f"{path.rpartition('.')[0]}.".lstrip(".")
        self.layers = [Layer(index, f"{path}.{index}", each) for index, each in enumerate(outline.get_submodule(path))]
        # The name in the files of each tensor that they hold as the model does.
        self.stored_names: dict[str, str] = {}
        self._stream_experts()
        self._tensors = self._with_placeholders()
        self._outside: list[Conversion] = []
        self._plan()
        self._thread, self._coming = ThreadPoolExecutor(1), dict[int, Future[dict[str, Tensor]]]()
        for layer in self.layers:
            layer.module.forward = partial(self._through, layer.index, layer.module.forward)

    def stored_module(self, layer: Layer, name: str) -> str | None:
        """What the files call a linear module. None if transformers makes its weight from other tensors."""
        stored = self.stored_names.get(f"{layer.path}.{name}.weight")
        return stored and stored.removesuffix(".weight")

    def stored_path(self, layer: Layer) -> str:
        match = _LAYER.match(layer.conversions[0].sources[0])
        return match[0] if match else layer.path

    def linears(self) -> dict[str, nn.Module]:
        """Those of all decoder layers, by their names in the files."""
        found = (
            (self.stored_module(layer, name), each) for layer in self.layers for name, each in layer.linears().items()
        )
        return {name: module for name, module in found if name}

    def run(
        self,
        functions: Sequence[Callable[[], T]],
        starts: Sequence[Position | None] = (),
        beside: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ) -> list[T]:
        """Their results. Each function may call `module` any number of times, and they share each read of a layer.

        `beside` gives, for a layer's number, what else is to be held while that layer is.
        """
        self.load_outside()
        passes, last = [Pass(*each) for each in zip_longest(functions, starts)], -1
        with self.running(passes):
            advance(passes)
            while wanted := {each.layer for each in passes if each.layer is not None}:
                last = min(wanted, key=lambda index: (index <= last, index))
                with self.loaded(last), beside(last):
                    advance(each for each in passes if each.layer == last)
        return [each.result for each in passes]

    @contextmanager
    def running(self, passes: Sequence[Pass]) -> Iterator[None]:
        with torch.no_grad():
            try:
                yield
            finally:
                for each in passes:
                    each.end()

    @contextmanager
    def updated(self, updates: Mapping[str, tuple[Tensor, Tensor]]) -> Iterator[None]:
        """Meanwhile the product of each pair is added to that weight of a layer. What was read ahead is dropped."""
        self.weights.updates, self._coming = updates, {}
        try:
            yield
        finally:
            self.weights.updates, self._coming = {}, {}

    def load_outside(self, decoder_only: bool = False) -> None:
        """The tensors outside the layers stay on the device. A head and towers are not the decoder's."""
        for each in list(self._outside):
            if not decoder_only or any(name.startswith(self._decoder) for name in each.targets):
                self._assign(self._read([each]))
                self._outside.remove(each)

    @contextmanager
    def loaded(self, index: int, then: int | None = None) -> Iterator[None]:
        """Meanwhile the layer `then` is read, which by default is the next. One beyond the last has no weights."""
        if index == len(self.layers):
            yield
            return
        then = (index + 1) % len(self.layers) if then is None else then
        coming = self._coming.pop(index, None)
        tensors = coming.result() if coming else self._read(self.layers[index].conversions)
        self._coming = {then: self._thread.submit(self._read, self.layers[then].conversions)}
        del coming
        placeholders = self._assign(tensors)
        del tensors
        try:
            yield
        finally:
            self._assign(placeholders)

    def _through(self, index: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output = current().through(index, forward, args, kwargs)
        if index == len(self.layers) - 1:
            current().wait(len(self.layers))
        return output

    def _read(self, wanted: Sequence[Conversion]) -> dict[str, Tensor]:
        names = [name for each in wanted for name in each.sources]
        dtypes = [self._tensors[each.targets[0]].dtype for each in wanted for _ in each.sources]
        stored = dict(zip(names, self.weights.read(names, dtypes), strict=True))
        return {name: tensor for each in wanted for name, tensor in each.convert(stored).items()}

    def _assign(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns what they replace."""
        replaced = {name: self._tensors[name].data for name in tensors}
        for name, tensor in tensors.items():
            self._tensors[name].data = tensor
        return replaced

    def _stream_experts(self) -> None:
        """The files' experts are matched to layers by the layer's number, under the name that most of them have."""
        found: dict[str, dict[int, StoredExperts]] = {}
        for each in self.weights.experts:
            if match := _LAYER.match(each.module):
                path, _, number = match[0].rpartition(".")
                found.setdefault(path, {})[int(number)] = each
        by_layer = min(found.items(), key=lambda item: (-len(item[1]), "mtp" in item[0]), default=("", {}))[1]
        for layer in self.layers:
            modules = [each for name, each in layer.module.named_modules() if name.rpartition(".")[2] == "experts"]
            if len(modules) == 1 and can_stream(modules[0]) and (stored := by_layer.get(layer.index)):
                layer.experts = experts = Experts(modules[0], stored, self.weights)
                for expert in range(experts.number):
                    for name, shape in zip(stored.names(expert), experts.shapes, strict=True):
                        _require_shape(name, self.weights.shapes.get(name), shape)

    def _with_placeholders(self) -> dict[str, Tensor]:
        wide, made = kept_in_float32(self.module), dict[Tensor, nn.Parameter]()
        for name, old in list(self.module.named_parameters(remove_duplicate=False)):
            dtype = torch.float32 if wide(name) and old.is_floating_point() else old.dtype
            nothing = torch.full((), torch.nan, device=self.device).to(dtype).expand(old.shape)
            parent, _, own = name.rpartition(".")
            new = made.setdefault(old, nn.Parameter(nothing, requires_grad=False))
            self.module.get_submodule(parent).register_parameter(own, new)
        for name, buffer in self.module.named_buffers():
            buffer.data = buffer.to(self.device, torch.float32 if wide(name) and buffer.is_floating_point() else None)
        return dict(self.module.state_dict(keep_vars=True))

    def _plan(self) -> None:
        """Finds each tensor in the files. Tied ones need only one of their names."""
        streamed = {
            self.weights.places[name].stack if name in self.weights.places else name
            for layer in self.layers
            if layer.experts
            for expert in range(layer.experts.number)
            for name in layer.experts.stored.names(expert)
        }
        shapes = {name: shape for name, shape in self.weights.whole.items() if name not in streamed}
        layers, filled = {f"{layer.path}.": layer for layer in self.layers}, set[Tensor]()
        names = dict[Tensor, list[str]]()
        for name, tensor in self._tensors.items():
            names.setdefault(tensor, []).append(name)
        for each in conversions(self.module, shapes):
            made = each.convert({name: torch.empty(shapes[name], device="meta") for name in each.sources})
            for name, tensor in made.items():
                _require_shape(each.sources[0], tuple(tensor.shape), tuple(self._tensors[name].shape))
            if each.is_renaming:
                self.stored_names[each.targets[0]] = each.sources[0]
            if filled.isdisjoint(tensors := [self._tensors[name] for name in made]):
                filled.update(tensors)
                targets = [name for tensor in tensors for name in names[tensor]]
                owners = {match and layers.get(f"{match[0]}.") for match in map(_LAYER.match, targets)}
                owner = owners.pop() if len(owners) == 1 else None
                (owner.conversions if owner else self._outside).append(each._replace(targets=targets))
        optional = getattr(self.module, "_keys_to_ignore_on_load_missing", None) or ()
        for name, tensor in self._tensors.items():
            if tensor not in filled and not any(re.search(pattern, name) for pattern in optional):
                raise missing_tensor(name)


def _layers_path(model: Any, count: int) -> str:
    """The decoder's list of layers lies beside the embedding. Towers have lists too."""
    embedding = model.get_input_embeddings()

    def likeness(name: str) -> tuple[bool, bool, int]:
        layers, parent = model.get_submodule(name), model.get_submodule(name.rpartition(".")[0])
        size = sum(each.numel() for each in layers.parameters())
        return any(each is embedding for each in parent.modules()), len(layers) == count, size

    modules: dict[str, nn.Module] = dict(model.named_modules())
    lists = [name for name, each in modules.items() if isinstance(each, nn.ModuleList) and not _LAYER.match(name)]
    if not lists:
        message = f"{type(model).__name__} has no list of decoder layers."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use a model that docs/models.md describes.")
    return max(lists, key=likeness)


def _require_shape(name: str, found: tuple[int, ...] | None, expected: tuple[int, ...]) -> None:
    if found is None:
        raise missing_tensor(name)
    if found != expected:
        message = f"{name} has the shape {list(found)}, but config.json calls for {list(expected)}."
        raise BuildError(
            Reason.SOURCE_CORRUPT, MODEL, message, "Use the config.json that was saved with these weights."
        )
