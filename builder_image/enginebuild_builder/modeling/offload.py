"""A transformers model whose weights stay on the host. Each is on the device only while it is in use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

# From a layer's number, its keys and its values to those that attention sees.
CacheHook = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]


def offloaded(model: Any, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """Makes the model compute on `device` in `dtype`."""
    for buffer in model.buffers():
        buffer.data = buffer.to(device)
    for module in model.modules():
        if list(module.parameters(recurse=False)):
            module.offload = _Offload(module, device, dtype)
    return model


@contextmanager
def resident(part: torch.nn.Module) -> Iterator[None]:
    """Keeps the weights of a part of an offloaded model on the device from one call to the next."""
    with ExitStack() as stack:
        for module in part.modules():
            if isinstance(offload := getattr(module, "offload", None), _Offload):
                stack.enter_context(offload.extended())
        yield


@contextmanager
def in_stored_types(model: Any) -> Iterator[None]:
    """Meanwhile an offloaded model computes with each weight in the type that it was loaded in."""
    offloads = [module.offload for module in model.modules() if hasattr(module, "offload")]
    wide = [offload.dtype for offload in offloads]
    try:
        for offload in offloads:
            offload.dtype = None
        yield
    finally:
        for offload, dtype in zip(offloads, wide, strict=True):
            offload.dtype = dtype


def padded(sequences: Sequence[Sequence[int]]) -> Tensor:
    """Attention is causal, so padding on the right needs no mask."""
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True)


@torch.no_grad()
def last_logits(
    model: Any,
    sequences: Sequence[Sequence[int]],
    rows: Sequence[int],
    device: torch.device,
    on_cache: CacheHook | None = None,
) -> list[Tensor]:
    """The logits of the last `rows[i]` positions of each sequence, from one pass over the weights."""
    ids = padded(sequences)
    wanted = torch.zeros_like(ids, dtype=torch.bool)
    for index, (tokens, count) in enumerate(zip(sequences, rows, strict=True)):
        wanted[index, len(tokens) - count : len(tokens)] = True
    ids, wanted = ids.to(device), wanted.to(device)
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][wanted][None]):
        logits = model(**model_inputs(ids, on_cache)).logits
    return list(logits[0].cpu().split(list(rows)))


def model_inputs(ids: Tensor, on_cache: CacheHook | None) -> dict[str, Any]:
    cache = {"use_cache": True, "past_key_values": CacheTap(on_cache)} if on_cache else {"use_cache": False}
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **cache}


def linear_layers(model: Any) -> dict[str, torch.nn.Module]:
    """All but the head."""
    kinds = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    head = model.get_output_embeddings()
    return {name: module for name, module in model.named_modules() if isinstance(module, kinds) and module is not head}


@contextmanager
def watching(modules: dict[str, torch.nn.Module], see: Callable[[str, Tensor, Any], None]) -> Iterator[None]:
    """Calls `see` with each module's name, first input and output."""
    with ExitStack() as hooks:
        for name, module in modules.items():
            hook = partial(lambda name, _, args, output: see(name, args[0], output) if args else None, name)
            hooks.enter_context(module.register_forward_hook(hook))
        yield


class CacheTap(transformers.DynamicCache):  # type: ignore[misc]
    """Sees keys and values where a cache would, in any architecture, and keeps none."""

    def __init__(self, hook: CacheHook) -> None:
        super().__init__()
        self._hook = hook

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        return self._hook(layer_idx, keys, values)


class _Offload:
    """Has a module's own weights on the device while it runs."""

    def __init__(self, module: torch.nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self._stored = [(parameter, parameter.data) for parameter in module.parameters(recurse=False)]
        self._device, self._extended = device, False
        self.dtype: torch.dtype | None = dtype
        module.register_forward_pre_hook(self._load)
        module.register_forward_hook(self._restore)

    @contextmanager
    def extended(self) -> Iterator[None]:
        try:
            self._load()
            self._extended = True
            yield
        finally:
            self._extended = False
            self._restore()

    def _load(self, *_: object) -> None:
        if not self._extended:
            for parameter, data in self._stored:
                parameter.data = data.to(self._device).to(self.dtype or data.dtype)

    def _restore(self, *_: object) -> None:
        if not self._extended:
            for parameter, data in self._stored:
                parameter.data = data
