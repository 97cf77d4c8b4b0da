"""Finds which linear modules of a layer read the same input, and which norm gives it."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from enginebuild_builder.modeling.experts import Routed, Stage
from enginebuild_builder.modeling.streamed import LINEARS


@dataclass
class SharedInput:
    """One tensor inside a layer, and the linear modules that read it."""

    linears: dict[str, nn.Module] = field(default_factory=dict)
    # The norm whose output it is, if nothing else reads that.
    norm: nn.Module | None = None
    norm_name: str | None = None
    # The largest magnitude in each channel, over all tokens.
    amax: Tensor | None = None
    # Its values for some of the tokens.
    sample: Tensor | None = None
    # The largest magnitude of the weights, where these must share a scale with others.
    weight_amax: Tensor | None = None

    def only(self, names: list[str]) -> "SharedInput":
        """For when the other modules have another format, or none."""
        if names == list(self.linears):
            return self
        return SharedInput({name: self.linears[name] for name in names}, amax=self.amax, sample=self.sample)


class ExpertInputs(NamedTuple):
    """What a layer's routed experts read."""

    # Over all experts. Loaders give them one scale, which so also serves an expert that no token reached.
    amax: Mapping[Stage, Tensor] = {}
    # Some of the tokens.
    sample: Routed | None = None


def shared_inputs(part: nn.Module, run: Callable[[], object]) -> list[SharedInput]:
    """Found by watching a layer or a model while `run` passes tokens through it, and returns what comes out."""
    # Tensors hash by identity.
    inputs: dict[Tensor, SharedInput] = {}
    outputs: dict[str, list[Tensor]] = {}
    others = _OtherReads()

    def enters(name: str, linear: nn.Module, args: tuple[Tensor, ...]) -> None:
        inputs.setdefault(args[0], SharedInput()).linears[name] = linear
        others.expected = args[0]

    def leaves(*_: object) -> None:
        others.expected = None

    def makes(name: str, _: nn.Module, args: tuple[object, ...], kwargs: dict[str, object], output: object) -> None:
        # A gated norm has a second input.
        if isinstance(output, Tensor) and len(args) + len(kwargs) == 1:
            outputs.setdefault(name, []).append(output)
            others.unread.add(output)

    with ExitStack() as hooks, others:
        for name, module in part.named_modules():
            if isinstance(module, LINEARS):
                hooks.enter_context(module.register_forward_pre_hook(partial(enters, name)))
                hooks.enter_context(module.register_forward_hook(leaves))
            elif type(module).__name__.endswith("Norm") and getattr(module, "weight", None) is not None:
                hooks.enter_context(module.register_forward_hook(partial(makes, name), with_kwargs=True))
        others.see(run())
    for name, (output, *later) in outputs.items():
        if not later and output in others.unread and (shared := inputs.get(output)):
            shared.norm, shared.norm_name = part.get_submodule(name), name
    return list(inputs.values())


class _OtherReads(TorchDispatchMode):
    """Sees every operation, and so whether a router, a convolution or the residual also reads a tensor."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.unread: set[Tensor] = set()
        # The input of the linear module that is running.
        self.expected: Tensor | None = None

    def see(self, values: object) -> None:
        self.unread -= {each for each in tree_leaves(values) if isinstance(each, Tensor) and each is not self.expected}

    def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        self.see((args, kwargs))
        return func(*args, **(kwargs or {}))
