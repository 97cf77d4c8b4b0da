"""Whether a model's files hold an output layer of its own. Fine-tuning often leaves config.json saying otherwise."""

import re
from pathlib import Path

from enginebuild_builder.checkpoint.header import StoredTensor
from enginebuild_builder.checkpoint.hf_folder import stored_tensors

_HEAD = re.compile(r"(.*\.)?(lm_head|embed_out|output_layer)\.weight|output\.weight")
_EMBEDDING = re.compile(r"(.*\.)?(\w*embed\w*|wte)\.weight")
_BLOCK_BYTES = 1 << 20


def has_own_head(folder: Path) -> bool:
    """False also for a head that is a copy of the embedding, or is stored in its place."""
    tensors = stored_tensors(folder)
    if (name := next(filter(_HEAD.fullmatch, tensors), None)) is None:
        return False
    head = tensors.pop(name)
    embeddings = [each for name, each in tensors.items() if _EMBEDDING.fullmatch(name) and each.shape == head.shape]
    return bool(embeddings) and not any(_same(head, each) for each in embeddings)


def _same(first: StoredTensor, second: StoredTensor) -> bool:
    with first.path.open("rb") as one, second.path.open("rb") as other:
        one.seek(first.offset)
        other.seek(second.offset)
        sizes = (min(_BLOCK_BYTES, first.size - start) for start in range(0, first.size, _BLOCK_BYTES))
        return first.dtype == second.dtype and all(one.read(size) == other.read(size) for size in sizes)
