"""Whether a model's tensors are those that its config.json describes."""

import math
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.family import EMBEDDING, FINAL_NORM, HEAD, LAYERS
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.header import FLOAT_TYPES
from enginebuild_builder.checkpoint.source import TensorSource

# Tensors that ModelOpt, block FP8, AWQ and GPTQ, and compressed-tensors add to a linear module.
_QUANTIZED_ENDINGS = (".weight_scale", ".pre_quant_scale", ".weight_scale_inv", ".qweight", ".weight_packed")
_OTHER_CONFIG = "Use the config.json that was saved with these weights."


def checked_source(folder: Path, shape: ModelShape) -> TensorSource:
    """Raises a BuildError unless the folder has, as plain floats, every tensor that config.json calls for."""
    source = TensorSource(folder)
    tensors = source.stored
    if shape.quantized_with:
        raise _already_quantized(f"config.json says that the model is already quantized ({shape.quantized_with})")
    # Some architectures call their attention mask a bias.
    checked = (".weight", ".bias") if shape.family.native else (".weight",)
    for name, stored in tensors.items():
        if name.endswith(_QUANTIZED_ENDINGS) or (name.endswith(checked) and stored.dtype not in FLOAT_TYPES):
            raise _already_quantized(
                f"{name} in {stored.path.name} is of type {stored.dtype}, and shows that the model is already quantized"
            )
    # The names of another family's tensors are known only to the library that loads it.
    for name, expected in expected_tensors(shape).items() if shape.family.native else ():
        if name not in tensors:
            raise missing_tensor(name)
        if (tensor := tensors[name]).shape != expected:
            message = f"{name} in {tensor.path.name} has the shape {list(tensor.shape)}, but config.json calls for"
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{message} {list(expected)}.", _OTHER_CONFIG)
    return source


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


def missing_tensor(name: str) -> BuildError:
    message = f"config.json calls for the tensor {name}, which no weight file holds."
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, message, _OTHER_CONFIG)


def _named_tensors(shape: ModelShape) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield f"{EMBEDDING}.weight", (shape.vocab_size, shape.hidden_size)
    for layer, module in product(range(shape.layers), shape.family.modules):
        columns = [math.prod(shape.units(module.columns))] if module.columns else []
        for (name, axis), kind in product(module.parts.items(), shape.kinds(module)):
            yield f"{LAYERS}.{layer}.{name}.{kind}", (math.prod(shape.units(axis)), *columns * (kind == "weight"))
    yield f"{FINAL_NORM}.weight", (shape.hidden_size,)
    if not shape.tied_embeddings:
        yield f"{HEAD}.weight", (shape.vocab_size, shape.hidden_size)


def _already_quantized(evidence: str) -> BuildError:
    remedy = "Use the model's original float16, bfloat16 or float32 weights."
    return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, f"{evidence}.", remedy)
