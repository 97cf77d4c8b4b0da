"""Whether a model's tensors are those that its config.json describes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.adapters import CONFIG_NAME
from enginebuild_api.models.family import EMBEDDING, HEAD
from enginebuild_api.models.merging import read_merge_settings
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import MERGED, MODEL
from enginebuild_builder.checkpoint.adapter_file import AdapterFile
from enginebuild_builder.checkpoint.experts import unstacked
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, StoredTensor
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.stored_claims import check_claims
from enginebuild_builder.checkpoint.stored_forms import QuantizedWeight, quantized_weights

_OTHER_CONFIG = "Use the config.json that was saved with these weights."


def source_of(job: Job, rank_files: bool = False) -> TensorSource:
    """The tensors that the job's artifact is made of."""
    return checked_source(Path(job.source_dir), job.shape, rank_files, merged_adapter(job))


def merged_adapter(job: Job) -> AdapterFile | None:
    if job.merged_dir is None:
        return None
    config = json.loads(Path(job.merged_dir, CONFIG_NAME).read_bytes())
    return AdapterFile(Path(job.merged_dir), read_merge_settings(MERGED, config, job.shape))


def checked_source(
    folder: Path, shape: ModelShape, rank_files: bool = False, adapter: AdapterFile | None = None
) -> TensorSource:
    """Raises a BuildError unless the folder has every tensor that config.json calls for, stored as it says."""
    stored = (source := TensorSource(folder, adapter, shape.task == "generate" and not shape.tied_embeddings)).stored
    quantized = quantized_weights(folder, stored)
    check_claims(folder, shape, quantized, stored)
    # Some architectures call their attention mask a bias.
    checked = (".weight", ".bias") if shape.family.native else (".weight",)
    for name, tensor in stored.items():
        if name.endswith(checked) and name not in quantized and tensor.dtype not in FLOAT_TYPES:
            message = f"{name} in {tensor.path.name} is of type {tensor.dtype}."
            raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Save it as float16, bfloat16 or float32.")
    # The names of another family's tensors are known only to the library that loads it.
    if shape.family.native:
        _check_native(shape, stored, quantized, rank_files)
    return source


def missing_tensor(name: str) -> BuildError:
    message = f"config.json calls for the tensor {name}, which no weight file holds."
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, message, _OTHER_CONFIG)


def _check_native(
    shape: ModelShape, stored: Mapping[str, StoredTensor], quantized: Mapping[str, QuantizedWeight], rank_files: bool
) -> None:
    expected = expected_tensors(shape)
    if shape.task != "generate":
        expected.pop(f"{HEAD}.weight", None)
    # An embedding model is mostly saved as the decoder alone.
    if shape.task == "embed" and f"{EMBEDDING}.weight".removeprefix("model.") in stored:
        expected = {name.removeprefix("model."): size for name, size in expected.items()}
    shapes = {name: stored[name].shape for name in stored} | {name: quantized[name].shape for name in quantized}
    if in_stacks := {name: size for name, size, _ in unstacked(shapes)}:
        # transformers also loads stacks, and their router, under names that our converter lacks.
        mlp = re.compile(r"\.experts\.|\.gate\.")
        expected = {
            name: size
            for name, size in expected.items()
            if in_stacks.get(name) != size and (rank_files or not mlp.search(name))
        }
    for name, size in expected.items():
        if (tensor := quantized.get(name) or stored.get(name)) is None:
            raise missing_tensor(name)
        if tensor.shape != size:
            file = stored[quantized[name].parts["weight"] if name in quantized else name].path.name
            message = f"{name} in {file} has the shape {list(tensor.shape)}, but config.json calls for {list(size)}."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, _OTHER_CONFIG)
