"""Llama-shaped models of any size, written quickly and in little memory. Their weights are noise."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.header import FLOAT_TYPES, encode_header
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME, expected_tensors
from enginebuild_builder.system.hashed_file import write_hashed

_BLOCK_VALUES = 1 << 20
# With 16 layers this is Llama-3.2-1B with an untied output layer: 3.0 GB.
_FULL = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "vocab_size": 128256}
_TINY = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 8, "vocab_size": 320}

LayersOption = Annotated[int, typer.Option(min=1, help="The model has 1.05 GB, and 0.12 GB for each layer.")]


def write_llama(folder: Path, layers: int, *, tiny: bool, **sizes: int) -> Path:
    config: dict[str, Any] = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "num_hidden_layers": layers,
        "num_key_value_heads": 8,
        **(_TINY if tiny else _FULL),
        **sizes,
    }
    shapes, dtype = dict(expected_tensors(read_shape(config))), FLOAT_TYPES["BF16"]
    random = np.random.default_rng(0)
    noise = (0.02 * random.standard_normal(2 * _BLOCK_VALUES)).astype(dtype)

    def blocks() -> Iterator[memoryview]:
        yield memoryview(encode_header((name, dtype, shape) for name, shape in shapes.items()))
        for left in range(sum(map(math.prod, shapes.values())), 0, -_BLOCK_VALUES):
            start = random.integers(_BLOCK_VALUES)
            yield noise[start : start + min(left, _BLOCK_VALUES)].view(np.uint8).data

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    write_hashed(folder / SINGLE_NAME, blocks())
    return folder
