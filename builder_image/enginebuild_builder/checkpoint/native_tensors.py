"""The tensors that a native family's model is made of."""

import math
from collections.abc import Collection, Iterator
from itertools import product

from enginebuild_api.models.family import EMBEDDING, FINAL_NORM, HEAD, LAYERS
from enginebuild_api.models.shape import ModelShape


def expected_tensors(shape: ModelShape) -> dict[str, tuple[int, ...]]:
    """The stored name and the shape of each tensor that a native family's model is made of."""
    found: dict[str, tuple[int, ...]] = {}
    for name, (rows, *columns) in _named_tensors(shape):
        for stored, span in shape.locate(name, range(rows)):
            found[stored] = (max(span.stop, found.get(stored, (0,))[0]), *columns)
    return found


def unused_tensors(names: Collection[str], shape: ModelShape) -> list[str]:
    """Tensors that config.json has no place for, apart from the harmless copies that some checkpoints keep."""
    known = {f"{HEAD}.weight", *expected_tensors(shape.replace(tied_embeddings=False))}
    return sorted(name for name in names if name not in known and ".rotary_emb." not in name)


def _named_tensors(shape: ModelShape) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield f"{EMBEDDING}.weight", (shape.vocab_size, shape.hidden_size)
    modules = shape.family.modules
    if shape.family.may_have_experts and (shape.dense_layers or not shape.experts):
        # Such a model has no rank files, and only transformers knows its MLPs.
        modules = tuple(module for module in modules if not (module.stacked or module.router))
    for layer, module in product(range(shape.layers), modules):
        columns = [math.prod(shape.units(module.columns))] if module.columns else []
        for (name, axis), kind in product(module.sources(range(shape.experts)), shape.kinds(module)):
            yield f"{LAYERS}.{layer}.{name}.{kind}", (math.prod(shape.units(axis)), *columns * (kind == "weight"))
    yield f"{FINAL_NORM}.weight", (shape.hidden_size,)
    if not shape.tied_embeddings:
        yield f"{HEAD}.weight", (shape.vocab_size, shape.hidden_size)
