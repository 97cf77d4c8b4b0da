"""Sees a layer's keys and values where a KV cache would, in any architecture."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.modeling.versions import CACHE_ARGUMENTS

# From keys and values to those that attention gets.
CacheHook = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# Those that keep a state in place of keys and values.
_WITHOUT_KEYS = re.compile("(Linear|Lightning|Delta|Cross)Attention")


def attention_of(layer: Layer) -> str | None:
    """The name of the module that fills the cache. Some layers of a hybrid have none."""
    kinds = ((name, type(module).__name__) for name, module in layer.module.named_modules() if name)
    return next((name for name, kind in kinds if "Attention" in kind and not _WITHOUT_KEYS.search(kind)), None)


def tap(model: StreamedModel, layer: Layer, hook: CacheHook) -> RemovableHandle | None:
    """A pass without a cache gets one that lasts for this layer alone."""

    def enters(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        empty = partial(transformers.DynamicCache, config=model.module.config)
        caches = {name: empty() if kwargs[name] is None else kwargs[name] for name in CACHE_ARGUMENTS if name in kwargs}
        return args, kwargs | {name: _Tapped(cache, hook) for name, cache in caches.items()}

    name = attention_of(layer)
    return layer.module.get_submodule(name).register_forward_pre_hook(enters, with_kwargs=True) if name else None


class _Tapped:
    def __init__(self, cache: Any, hook: CacheHook) -> None:
        self._cache, self._hook = cache, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self._cache.update(*self._hook(keys, values), *args, **kwargs)
