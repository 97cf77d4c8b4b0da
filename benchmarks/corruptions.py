"""Seeded damage to one tensor or one config field of a checkpoint, and the list of all kinds of damage."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks import expert_damage
from benchmarks.expert_damage import in_one_layer
from benchmarks.file_damage import any_file, any_key, chat_template

WEIGHT_SCALES = (
    *("weight_scale", "weight_scale_2", "pre_quant_scale"),
    *("weights_scaling_factor", "weights_scaling_factor_2", "prequant_scaling_factor"),
)
INPUT_SCALES = ("input_scale", "activation_scaling_factor")
KV_SCALES = ("k_scale", "v_scale", "cache_scaling_factor")
_FACTORS = (3, 3, 4, 8, 16)

# Says what it did, or gives None where the checkpoint has nothing of the kind or would stay as it is.
Corruption = Callable[[Path, Random], str | None]
_Change = Callable[[Tensor, Random], tuple[Tensor, str]]


def edit_tensor(file: Path, name: str, change: Callable[[Tensor], Tensor]) -> bool:
    """Whether any value changed."""
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    before, tensors[name] = tensors[name], change(tensors[name]).contiguous()
    save_file(tensors, file, metadata={"format": "pt"})
    return not torch.equal(before.float(), tensors[name].float())


def scaled(tensor: Tensor, factor: float) -> Tensor:
    return (tensor.float() * factor).clamp(max=torch.finfo(tensor.dtype).max).to(tensor.dtype)


def _one_tensor(change: _Change, endings: tuple[str, ...], folder: Path, random: Random) -> str | None:
    file = random.choice(sorted(folder.glob("*.safetensors")))
    tensors = load_file(file)
    if not (names := sorted(name for name in tensors if name.endswith(endings))):
        return None
    name = random.choice(names)
    changed, how = change(tensors[name].clone(), random)
    return f"{name} in {file.name}: {how}" if edit_tensor(file, name, lambda _: changed) else None


def _rescale(tensor: Tensor, random: Random) -> tuple[Tensor, str]:
    factor, up = random.choice(_FACTORS), random.random() < 0.5
    return scaled(tensor, factor if up else 1 / factor), f"{'times' if up else 'divided by'} {factor}"


def _swap_halves(tensor: Tensor, random: Random) -> tuple[Tensor, str]:
    tensor, shape = torch.atleast_1d(tensor), tensor.shape
    axis = random.randrange(tensor.dim())
    return torch.cat(tensor.chunk(2, axis)[::-1], axis).reshape(shape), f"halves of axis {axis} swapped"


def _zero(tensor: Tensor, _: Random) -> tuple[Tensor, str]:
    return torch.zeros_like(tensor), "zeros"


def _one_nan(tensor: Tensor, random: Random) -> tuple[Tensor, str]:
    if tensor.is_floating_point():
        tensor.view(-1)[random.randrange(tensor.numel())] = torch.nan
    return tensor, "one NaN"


def _swap_shards(folder: Path, random: Random) -> str | None:
    files = sorted(folder.glob("rank*.safetensors"))[:2]
    if len(files) < 2:
        return None
    one, other = map(load_file, files)
    # A single scale is no shard, and two of them may be all but equal. Other faults change those by a known factor.
    name = random.choice(sorted(name for name in one.keys() & other.keys() if one[name].numel() > 1))
    first, second = one[name].clone(), other[name].clone()
    changed = edit_tensor(files[0], name, lambda _: second) and edit_tensor(files[1], name, lambda _: first)
    return f"{name}: swapped between two rank files" if changed else None


def _config_field(choices: dict[str, list[Any]], folder: Path, random: Random) -> str | None:
    configs = {path: json.loads(path.read_text()) for path in sorted(folder.glob("*config.json"))}
    places = [
        (path, section, key)
        for path, config in configs.items()
        for section in (config, config.get("rope_parameters"), config.get("quantization"))
        for key in choices
        if section and key in section
    ]
    path, section, key = random.choice(places)
    section[key] = random.choice([value for value in choices[key] if value != section[key]])
    path.write_text(json.dumps(configs[path]))
    return f"{key} in {path.name}: {section[key]}"


_OTHER_FIELDS: dict[str, list[Any]] = {
    **{key: [1e-6, 1e-5, 1e-3] for key in ("rms_norm_eps", "norm_epsilon")},
    "hidden_act": ["gelu", "relu"],
    "quant_algo": [None, "FP8", "W8A16", "W4A16_AWQ"],
    "kv_cache_quant_algo": [None, "FP8", "INT8"],
    "group_size": [16, 64, 128],
}
CORRUPTIONS: dict[str, Corruption] = {
    "weight scale": partial(_one_tensor, _rescale, WEIGHT_SCALES),
    "input scale": partial(_one_tensor, _rescale, INPUT_SCALES),
    "KV scale": partial(_one_tensor, _rescale, KV_SCALES),
    "swapped halves": partial(_one_tensor, _swap_halves, ("",)),
    "swapped shards": _swap_shards,
    "zeros": partial(_one_tensor, _zero, ("",)),
    "NaN": partial(_one_tensor, _one_nan, ("",)),
    "rope base": partial(_config_field, {key: [1e3, 1e4, 5e5] for key in ("rope_theta", "rotary_base")}),
    "other config field": partial(_config_field, _OTHER_FIELDS),
    "any config key": any_key(lambda place: place.startswith("config.json:")),
    "declared format": any_key(lambda place: ":quantization" in place),
    "tokenizer": any_key(lambda place: place.startswith("tokenizer")),
    "end token": any_key(lambda place: place.endswith(("eos_token", "eos_token_id"))),
    "chat template": chat_template,
    "any file": any_file,
    "expert weight scale": in_one_layer(partial(expert_damage.rescale, WEIGHT_SCALES)),
    "expert input scale": in_one_layer(partial(expert_damage.rescale, INPUT_SCALES)),
    "swapped experts": in_one_layer(expert_damage.swap_experts),
    "swapped gate and up": in_one_layer(expert_damage.swap_gate_and_up),
    "router": in_one_layer(expert_damage.change_router),
}
