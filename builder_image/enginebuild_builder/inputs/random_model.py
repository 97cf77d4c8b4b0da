"""`model.config`: a Hugging Face folder that prepare writes itself, with seeded random weights."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from enginebuild_api.hashing import files_digest, key_of
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.protocol.request import SOURCES_FOLDER, BuildRequest
from enginebuild_api.resources.results import Progress
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, SINGLE_NAME
from enginebuild_builder.inputs.random_weights import RECIPE, write_random_weights
from enginebuild_builder.system.files import sha256_of, write_atomically
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.locks import FOLDER_LOCK, holding_file

RECIPE_NAME = "random_weights.json"

END_OF_TEXT = "<|endoftext|>"


class RandomModel:
    """Its digest covers the recipe in place of the weights, so a cache hit never writes them."""

    def __init__(self, request: BuildRequest, config: Mapping[str, Any], shape: ModelShape, show: Show) -> None:
        self._request, self._config, self._shape, self._show = request, config, shape, show
        self._dtype = resolve_dtype(request.spec, shape)

    def downloads_to_describe(self) -> bool:
        return False

    def describe(self) -> Fetched:
        # transformers picks its class by model_type, and there is no code beside this config for auto_map to name.
        config = {
            "model_type": self._shape.family.model_type,
            **self._config,
            "torch_dtype": self._dtype,
            "dtype": self._dtype,
        }
        config.pop("auto_map", None)
        files = {CONFIG_NAME: config, **tokenizer_files(self._shape.vocab_size)}
        if not self._request.spec.weightless:
            files[RECIPE_NAME] = RECIPE
        self._folder = Path(self._request.workspace, SOURCES_FOLDER, key_of(files))
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.touch()  # Pruning goes by this time.
        with self._locked():
            for name, content in files.items():
                path, text = self._folder / name, json.dumps(content, sort_keys=True)
                # A build that is reading the file would take a new copy for a change.
                if not path.exists() or path.read_bytes() != text.encode():
                    write_atomically(path, text)
        digest = files_digest({name: sha256_of(self._folder / name) for name in files})
        return Fetched(folder=str(self._folder), files=sorted(files), digest=digest)

    def fetch(self) -> None:
        weights = self._folder / SINGLE_NAME
        with self._locked():
            if not self._request.spec.weightless and not weights.exists():
                write_random_weights(weights, self._shape, self._dtype, self._show)

    def _locked(self) -> AbstractContextManager[None]:
        waiting = Progress(stage="prepare", message="Waiting for another build of these random weights")
        return holding_file(self._folder / FOLDER_LOCK, lambda: self._show(waiting))


def tokenizer_files(vocab_size: int) -> dict[str, dict[str, Any]]:
    """The JSON of each file, by name. In a vocabulary below 257, the end token stands for the bytes left out."""
    # Byte-level BPE spells each unprintable byte as a character from U+0100 on.
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    substitutes = iter(range(256, 512))
    tokens = [chr(byte if byte in printable else next(substitutes)) for byte in range(min(256, vocab_size - 1))]
    end_id = len(tokens)
    tokens += [END_OF_TEXT, *(f"<{number}>" for number in range(end_id + 1, vocab_size))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), END_OF_TEXT)
    model = {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": []}
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": end_id, "content": END_OF_TEXT, "special": True, **flags}],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": model if end_id == 256 else model | {"unk_token": END_OF_TEXT},
        },
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **special},
    }
