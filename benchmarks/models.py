"""Llama-shaped models of any size, written quickly and in little memory. Their weights are noise."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.header import FLOAT_TYPES
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.checkpoint.writer import PendingTensor, write_tensors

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
    dtype = FLOAT_TYPES["BF16"]
    random = np.random.default_rng(0)
    noise = (0.02 * random.standard_normal(2 * _BLOCK_VALUES)).astype(dtype)

    def blocks(count: int) -> Iterator[NDArray[Any]]:
        for left in range(count, 0, -_BLOCK_VALUES):
            start = random.integers(_BLOCK_VALUES)
            yield noise[start : start + min(left, _BLOCK_VALUES)]

    shapes = expected_tensors(read_shape(config)).items()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(
        folder / SINGLE_NAME, (PendingTensor(name, dtype, shape, blocks(math.prod(shape))) for name, shape in shapes)
    )
    return folder
