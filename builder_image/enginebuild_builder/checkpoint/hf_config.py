"""Writes a Hugging Face folder: the source's tensors in the build's type, and the files that describe them."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from enginebuild_api.models.shape import read_shape
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec import Dtype
from enginebuild_builder.checkpoint.blocks import read_blocks
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, STORED_TYPES, StoredTensor, encode_header
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, INDEX_NAME, SINGLE_NAME, main_type
from enginebuild_builder.checkpoint.rank_layout import Rows, TensorPlan
from enginebuild_builder.system.hashed_file import write_hashed

CODE_KEYS = ("auto_map", "custom_pipelines")
_TIED = "tie_word_embeddings"


def written_types(source: Mapping[str, StoredTensor], dtype: Dtype) -> dict[str, np.dtype[Any]]:
    """What a 16-bit model holds in float32 is so on purpose, and stays so."""
    cast = FLOAT_TYPES.keys() if main_type(source) == "float32" else FLOAT_TYPES.keys() - {"F32"}
    return {name: np.dtype(dtype) if each.dtype in cast else STORED_TYPES[each.dtype] for name, each in source.items()}


def copy_tensors(path: Path, tensors: Mapping[str, StoredTensor], types: Mapping[str, np.dtype[Any]]) -> FileEntry:
    # Widest first, which keeps each aligned.
    names = sorted(tensors, key=lambda name: (-types[name].itemsize, tensors[name].offset))

    def blocks() -> Iterator[memoryview]:
        entries = ((name, types[name], tensors[name].shape) for name in names)
        yield memoryview(encode_header(entries, metadata={"format": "pt"}))
        for name in names:
            tensor = tensors[name]
            flat = replace(tensor, shape=(math.prod(tensor.shape),))
            plan = TensorPlan(name, (Rows(name, range(flat.shape[0])),))
            for block in read_blocks(plan, {name: flat}, types[name]):
                yield block.view(np.uint8).data

    return write_hashed(path, blocks(), sum(math.prod(tensors[name].shape) * types[name].itemsize for name in names))


def write_description(
    job: Job, places: Mapping[str, str], size: int, quantization: Mapping[str, Any] | None = None
) -> None:
    """config.json, and an index if one is needed. `places` has the file of each tensor."""
    folder = Path(job.checkpoint_dir)
    config = json.loads(Path(job.source_dir, CONFIG_NAME).read_bytes())
    if not job.spec.model.trust_remote_code:
        config = without_code(config)
    if read_shape(config).tied_embeddings and not job.shape.tied_embeddings:
        # Most loaders would go by the flag, and skip the stored head.
        config[_TIED] = False
        if _TIED in (config.get("text_config") or ()):
            config["text_config"][_TIED] = False
    # transformers 5 reads the first and older versions the second.
    config |= {"dtype": job.dtype, "torch_dtype": job.dtype}
    write_json(folder / CONFIG_NAME, config | {"quantization_config": quantization} if quantization else config)
    if set(places.values()) != {SINGLE_NAME}:
        write_json(folder / INDEX_NAME, {"metadata": {"total_size": size}, "weight_map": dict(sorted(places.items()))})


def without_code(settings: Any) -> Any:
    """Less each key that names classes in the model's own code. In a vocabulary such a word has a number."""
    if isinstance(settings, dict):
        return {key: without_code(each) for key, each in settings.items() if key not in CODE_KEYS or type(each) is int}
    return list(map(without_code, settings)) if isinstance(settings, list) else settings


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")
