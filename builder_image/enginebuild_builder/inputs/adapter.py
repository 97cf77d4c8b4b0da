"""A LoRA adapter in PEFT's format."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.adapters import (
    CONFIG_NAME,
    WEIGHTS_NAME,
    AdapterShape,
    check_matrices,
    mismatch,
    read_adapter,
)
from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, read_header
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.sources.base import OpenSource


def open_adapter(field: str, source: OpenSource, model: ModelShape) -> tuple[AdapterShape, Input]:
    adapter = read_adapter(field, source.read_json(CONFIG_NAME), model)
    return adapter, SourceFiles(source, _files, partial(check_adapter, adapter=adapter, model=model))


def check_adapter(folder: Path, adapter: AdapterShape, model: ModelShape) -> None:
    """Raises a BuildError unless the folder's tensors fit the model, and are finite."""
    try:
        tensors = read_header(folder / WEIGHTS_NAME)
    except BuildError as error:
        raise BuildError(error.reason, adapter.field, error.message, error.remedy) from None
    check_matrices(adapter, {name: tensor.shape for name, tensor in tensors.items()}, model)
    if odd := sorted(name for name, tensor in tensors.items() if tensor.dtype not in FLOAT_TYPES):
        raise mismatch(adapter.field, f"{odd[0]} is of type {tensors[odd[0]].dtype}", "Save it in float16 or wider")
    for name, tensor in sorted(tensors.items()):
        values = np.fromfile(tensor.path, FLOAT_TYPES[tensor.dtype], math.prod(tensor.shape), offset=tensor.offset)
        if not np.isfinite(values).all():
            remedy = "Use a save from before its training diverged."
            raise BuildError(Reason.SOURCE_CORRUPT, adapter.field, f"{name} holds NaN or infinity.", remedy)


def _files(source: OpenSource) -> list[str]:
    if WEIGHTS_NAME not in source.names():
        remedy = "Save the adapter with PEFT's save_pretrained()."
        raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, f"there is no {WEIGHTS_NAME}.", remedy)
    return [CONFIG_NAME, WEIGHTS_NAME]
