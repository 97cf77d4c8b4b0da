"""A LoRA adapter in PEFT's format."""

from collections.abc import Mapping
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
from enginebuild_api.models.merging import MERGE_WITH_PEFT, MergeSettings, read_merge_settings
from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.checkpoint.adapter_file import AdapterFile
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, StoredTensor, read_header
from enginebuild_builder.checkpoint.merging import read_floats
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.sources.base import OpenSource


def open_adapter(field: str, source: OpenSource, model: ModelShape, merge: bool = False) -> tuple[AdapterShape, Input]:
    config = source.read_json(CONFIG_NAME)
    if merge:
        settings = read_merge_settings(field, config, model)
        check = partial(_check_for_merging, field=field, settings=settings, model=model)
        return AdapterShape(field=field, rank=settings.rank, modules=[]), SourceFiles(source, _files, check)
    adapter = read_adapter(field, config, model)
    return adapter, SourceFiles(source, _files, partial(check_adapter, adapter=adapter, model=model))


def check_adapter(folder: Path, adapter: AdapterShape, model: ModelShape) -> None:
    """Raises a BuildError unless the folder's tensors fit the model, and are finite."""
    try:
        tensors = read_header(folder / WEIGHTS_NAME)
    except BuildError as error:
        raise BuildError(error.reason, adapter.field, error.message, error.remedy) from None
    check_matrices(adapter, {name: tensor.shape for name, tensor in tensors.items()}, model)
    _require_finite(adapter.field, tensors)


def _check_for_merging(folder: Path, field: str, settings: MergeSettings, model: ModelShape) -> None:
    """All that can be told before the model's weights are there."""
    adapter = AdapterFile(folder, settings)
    _require_finite(field, adapter.tensors)
    for name, tokens in adapter.vocabularies().items():
        if tokens != model.vocab_size:
            problem = f"its {name} is for a resized vocabulary: {tokens} tokens, and the model has {model.vocab_size}"
            raise mismatch(
                field, problem, f"Name the resized model, with its tokenizer, in spec.model. Or: {MERGE_WITH_PEFT}"
            )
    if model.family.native and model.task == "generate" and not model.experts:
        adapter.changes(expected_tensors(model.replace(tied_embeddings=False)), {})


def _require_finite(field: str, tensors: Mapping[str, StoredTensor]) -> None:
    if odd := sorted(name for name, tensor in tensors.items() if tensor.dtype not in FLOAT_TYPES):
        raise mismatch(field, f"{odd[0]} is of type {tensors[odd[0]].dtype}", "Save it in float16 or wider")
    for name, tensor in sorted(tensors.items()):
        if not np.isfinite(read_floats(tensor)).all():
            remedy = "Use a save from before its training diverged."
            raise BuildError(Reason.SOURCE_CORRUPT, field, f"{name} holds NaN or infinity.", remedy)


def _files(source: OpenSource) -> list[str]:
    if WEIGHTS_NAME not in source.names():
        remedy = "Save the adapter with PEFT's save_pretrained()."
        raise BuildError(Reason.SOURCE_NOT_FOUND, source.field, f"there is no {WEIGHTS_NAME}.", remedy)
    return [CONFIG_NAME, WEIGHTS_NAME]
