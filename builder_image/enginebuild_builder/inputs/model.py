"""The model: a Hugging Face folder."""

import json
import tempfile
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from enginebuild_api.shape import ModelShape, read_shape
from enginebuild_api.spec import MODEL
from enginebuild_builder.convert.config import CONFIG_NAME
from enginebuild_builder.hf_checkpoint import QUANT_CONFIG_NAME, check_checkpoint, index_file, weight_files
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.random_model import RandomModel
from enginebuild_builder.sources import Sources
from enginebuild_builder.sources.base import OpenSource

_COMPANIONS = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "*.tiktoken",
)


def is_companion(name: str) -> bool:
    """Whether a server needs the file beside the weights, so that it is copied into the artifact."""
    return any(fnmatchcase(name, pattern) for pattern in _COMPANIONS)


def open_model(sources: Sources) -> tuple[ModelShape, Input]:
    if (config := sources.request.spec.model.config) is not None:
        shape = read_shape(config)
        return shape, RandomModel(sources.request, config, shape, sources.show)
    source = sources.open(MODEL)
    shape = read_shape(source.read_json(CONFIG_NAME))
    # Older ModelOpt checkpoints do not say so in config.json.
    if not shape.quantized_with and QUANT_CONFIG_NAME in source.names():
        shape = shape.replace(quantized_with="modelopt")
    choose = partial(_needed_files, with_code=sources.request.spec.model.trust_remote_code)
    return shape, SourceFiles(source, cache(choose), partial(check_checkpoint, shape=shape))


def _needed_files(source: OpenSource, *, with_code: bool) -> list[str]:
    names = source.names()
    needed = {name for name in names if is_companion(name) or (with_code and name.endswith(".py"))}
    with tempfile.TemporaryDirectory() as scratch:
        if index := index_file(names):
            Path(scratch, index).write_text(json.dumps(source.read_json(index)))
            needed.add(index)
        return sorted({CONFIG_NAME, *needed, *weight_files(Path(scratch), names)})
