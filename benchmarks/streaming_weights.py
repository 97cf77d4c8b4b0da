"""Random weights for the config.json in a folder: `python -m benchmarks.streaming_weights FOLDER`.

They are drawn on the GPU, if there is one, and each file is written by a thread.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

_FILE_BYTES = 4 * 10**9
_BLOCK = 128
_TYPES = {"BF16": torch.bfloat16, "F32": torch.float32, "F8_E4M3": torch.float8_e4m3fn}
# The standard deviation of FP8 codes, whose largest is 448.
_CODE_DEVIATION = 96


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    mean: float
    deviation: float
    dtype: str = "BF16"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _TYPES[self.dtype].itemsize


def write_weights(folder: Path) -> None:
    files: list[list[_Tensor]] = []
    room = 0
    for tensor in _tensors(json.loads((folder / "config.json").read_text())):
        if tensor.size > room:
            files.append([])
            room = _FILE_BYTES
        files[-1].append(tensor)
        room -= tensor.size
    names = [f"model-{number:05}-of-{len(files):05}.safetensors" for number in range(1, len(files) + 1)]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with ThreadPoolExecutor(len(files)) as threads:
        list(threads.map(lambda seed: _write(folder / names[seed], files[seed], seed, device), range(len(files))))
    index = {
        "metadata": {"total_size": sum(tensor.size for file in files for tensor in file)},
        "weight_map": {tensor.name: name for name, file in zip(names, files, strict=True) for tensor in file},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _write(path: Path, tensors: list[_Tensor], seed: int, device: str) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + tensor.size]}
        end += tensor.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    generator = torch.Generator(device).manual_seed(seed)
    buffer = torch.empty(1 << 26, dtype=torch.uint8, pin_memory=device == "cuda")
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors:
            values = torch.empty(tensor.shape, device=device)
            values.normal_(tensor.mean, tensor.deviation, generator=generator).clamp_(-448, 448)
            for part in values.to(_TYPES[tensor.dtype]).view(torch.uint8).flatten().split(len(buffer)):
                file.write(buffer[: len(part)].copy_(part).numpy().data)
        file.flush()
        # So that no contender pays for writing the source.
        os.fsync(file.fileno())


def _tensors(config: dict[str, Any]) -> Iterator[_Tensor]:
    hidden, vocabulary = config["hidden_size"], config["vocab_size"]
    yield _Tensor("model.embed_tokens.weight", (vocabulary, hidden), 0, 1)
    for number in range(config["num_hidden_layers"]):
        for tensor in (*_attention(config), *_feed_forward(config, number)):
            yield tensor._replace(name=f"model.layers.{number}.{tensor.name}")
    yield _norm("model.norm", hidden)
    yield _Tensor("lm_head.weight", (vocabulary, hidden), 0, 2 / hidden**0.5)


def _attention(config: dict[str, Any]) -> Iterator[_Tensor]:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    if latent := config.get("kv_lora_rank"):
        query, plain, rotary, value = (
            config[key] for key in ("q_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        )
        norms = {"q_a_layernorm": query, "kv_a_layernorm": latent}
        shapes = {
            "q_a_proj": (query, hidden),
            "q_b_proj": (heads * (plain + rotary), query),
            "kv_a_proj_with_mqa": (latent + rotary, hidden),
            "kv_b_proj": (heads * (plain + value), latent),
        }
    else:
        value = config["head_dim"]
        norms = {"q_norm": value, "k_norm": value}
        shapes = {"q_proj": (heads * value, hidden)}
        shapes |= dict.fromkeys(("k_proj", "v_proj"), (config["num_key_value_heads"] * value, hidden))
    yield _norm("input_layernorm", hidden)
    yield from (_norm(f"self_attn.{name}", width) for name, width in norms.items())
    for name, shape in (shapes | {"o_proj": (hidden, heads * value)}).items():
        yield from _linear(config, f"self_attn.{name}", *shape)


def _feed_forward(config: dict[str, Any], number: int) -> Iterator[_Tensor]:
    hidden, experts = config["hidden_size"], config.get("num_experts") or config.get("n_routed_experts")
    yield _norm("post_attention_layernorm", hidden)
    widths = {"mlp": config["intermediate_size"]}
    if experts and number >= config.get("first_k_dense_replace", 0):
        yield _Tensor("mlp.gate.weight", (experts, hidden), 0, 1 / hidden**0.5)
        widths = {f"mlp.experts.{expert}": config["moe_intermediate_size"] for expert in range(experts)}
        if config["model_type"] == "deepseek_v3":
            yield _Tensor("mlp.gate.e_score_correction_bias", (experts,), 0, 0.01, "F32")
            widths["mlp.shared_experts"] = config["moe_intermediate_size"]
    for name, width in widths.items():
        yield from _linear(config, f"{name}.gate_proj", width, hidden)
        yield from _linear(config, f"{name}.up_proj", width, hidden)
        yield from _linear(config, f"{name}.down_proj", hidden, width)


def _norm(name: str, width: int) -> _Tensor:
    return _Tensor(f"{name}.weight", (width,), 1, 0.1)


def _linear(config: dict[str, Any], name: str, rows: int, columns: int) -> Iterator[_Tensor]:
    # What the layers add to the hidden states shrinks with their number, or a deep model would amplify any rounding.
    layers = 2 * config["num_hidden_layers"] if name.endswith(("o_proj", "down_proj")) else 1
    deviation = (columns * layers) ** -0.5
    if "quantization_config" not in config:
        yield _Tensor(f"{name}.weight", (rows, columns), 0, deviation)
        return
    blocks, scale = (math.ceil(rows / _BLOCK), math.ceil(columns / _BLOCK)), deviation / _CODE_DEVIATION
    yield _Tensor(f"{name}.weight", (rows, columns), 0, _CODE_DEVIATION, "F8_E4M3")
    yield _Tensor(f"{name}.weight_scale_inv", blocks, scale, scale / 10, "F32")


if __name__ == "__main__":
    write_weights(Path(sys.argv[1]))
