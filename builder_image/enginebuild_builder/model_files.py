"""Which of a source's files a build needs."""

import json
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from enginebuild_builder.hf_checkpoint import index_file, weight_files
from enginebuild_builder.sources.base import OpenSource

CONFIG_NAME = "config.json"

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


def needed_files(source: OpenSource, *, with_code: bool) -> list[str]:
    names = source.names()
    needed = {name for name in names if is_companion(name) or (with_code and name.endswith(".py"))}
    with tempfile.TemporaryDirectory() as scratch:
        if index := index_file(names):
            Path(scratch, index).write_text(json.dumps(source.read_json(index)))
            needed.add(index)
        return sorted({CONFIG_NAME, *needed, *weight_files(Path(scratch), names)})
