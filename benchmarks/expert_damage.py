"""Seeded damage to one layer's experts or router. Each gives None for a checkpoint that has none."""

import re
from collections.abc import Callable
from pathlib import Path
from random import Random

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

Tensors = dict[str, Tensor]
# Changes the tensors of one layer's mlp in place, given by their names within it, and says how.
_Change = Callable[[Tensors, Random], str | None]

# A Hugging Face checkpoint has tensors for each expert, and rank files have stacks whose first axis is the expert.
# There, mlp.gate is a dense model's up projection.
_ROUTER = re.compile(r"(model\..*\.mlp\.)gate\.weight|(.*\.mlp\.)router\.weight")
_STACKS = ("fc.", "proj.")
_FACTORS = (3, 4, 8, 16)


def in_one_layer(change: _Change) -> Callable[[Path, Random], str | None]:
    def damage(folder: Path, random: Random) -> str | None:
        files = {file: load_file(file) for file in sorted(folder.glob("*.safetensors"))}
        layers = [
            (file, found[1] or found[2])
            for file in files
            for found in map(_ROUTER.fullmatch, sorted(files[file]))
            if found
        ]
        if not layers:
            return None
        file, prefix = random.choice(layers)
        tensors = {name: each.clone() for name, each in files[file].items()}
        how = change({name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}, random)
        if not how or all(torch.equal(each.float(), files[file][name].float()) for name, each in tensors.items()):
            return None
        save_file(tensors, file, metadata={"format": "pt"})
        return f"{prefix[:-1]} in {file.name}: {how}"

    return damage


def rescale(endings: tuple[str, ...], mlp: Tensors, random: Random) -> str | None:
    """One scale, of one expert where each has its own."""
    if not (
        names := sorted(name for name in mlp if name.endswith(endings) and name.startswith(("experts.", *_STACKS)))
    ):
        return None
    name, factor = random.choice(names), random.choice(_FACTORS) ** random.choice((1, -1))
    scale = mlp[name]
    if name.startswith(_STACKS) and scale.ndim:
        scale = scale[random.randrange(len(scale))]
    scale.copy_((scale.float() * factor).clamp(max=torch.finfo(scale.dtype).max))
    return f"{name} times {factor:.3g}"


def swap_experts(mlp: Tensors, random: Random) -> str:
    """With their scales, so that each is sound in itself."""
    experts = _experts(mlp)
    one, other = random.sample(range(len(experts)), 2)
    for name, tensor in experts[one].items():
        _swap(tensor, experts[other][name])
    return f"experts {one} and {other} swapped"


def swap_gate_and_up(mlp: Tensors, random: Random) -> str:
    experts = _experts(mlp)
    number = random.randrange(len(experts))
    for name, tensor in experts[number].items():
        if name.startswith("gate_proj."):
            _swap(tensor, experts[number][name.replace("gate", "up", 1)])
        elif name == "fc.weight":
            _swap(*tensor.chunk(2))
    return f"gate and up of expert {number} swapped"


def change_router(mlp: Tensors, random: Random) -> str:
    router = mlp["gate.weight" if "gate.weight" in mlp else "router.weight"]
    one, other = random.sample(range(len(router)), 2)
    if random.random() < 0.5:
        _swap(router[one], router[other])
        return f"the router's rows {one} and {other} swapped"
    router.copy_(router.to(torch.float8_e4m3fn))
    return "the router rounded to FP8"


def _experts(mlp: Tensors) -> list[Tensors]:
    """Each expert's tensors, as views."""
    if "fc.weight" in mlp:
        count = len(mlp["fc.weight"])
        stacks = {name: each for name, each in mlp.items() if name.startswith(_STACKS) and each.shape[:1] == (count,)}
        return [{name: each[number] for name, each in stacks.items()} for number in range(count)]
    prefixes = [f"experts.{number}." for number in range(len(mlp["gate.weight"]))]
    return [{name.removeprefix(prefix): mlp[name] for name in mlp if name.startswith(prefix)} for prefix in prefixes]


def _swap(one: Tensor, other: Tensor) -> None:
    first = one.clone()
    one.copy_(other)
    other.copy_(first)
