"""Checks what a quantized checkpoint declares to its loaders: against the spec, and against the stored tensors."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import translate
from itertools import product
from typing import Any

from torch import Tensor

from enginebuild_api.formats import TILE, Numbers
from enginebuild_api.planning.quantized import algorithm, group_size, is_excluded
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import PRESENT

PRODUCER = {"name": "modelopt", "version": str}
_EMBEDDING = re.compile(r"embed|\.(wte|wpe)$")
# A layer of the decoder itself: those of towers and of MTP have other names before theirs.
_LAYER = r"(?:(?:model|language_model|text_model|backbone|transformer)\.)*layers\.(?P<layer>\d+)\."
_DENSE = re.compile(_LAYER + r"\w+\.\w+_proj")
# Some models' experts are two stacks, each with a module's name.
_ROUTED = re.compile(rf"(?P<block>{_LAYER}(\w+\.)?)(experts(\..+)?|(?<=moe\.)(in|out)put_linear)")


def wanted_settings(job: Job) -> dict[str, Any]:
    """The `quantization` of hf_quant_config.json, and of the config.json of rank files."""
    asked = job.spec.quantization
    wanted: dict[str, Any] = {"quant_algo": algorithm(job.spec), "kv_cache_quant_algo": asked.kv_scheme.quant_algo}
    if size := group_size(job.spec, job.shape):
        wanted["group_size"] = size
    if size and asked.scheme.scaling == "group":
        wanted |= {"has_zero_point": False, "pre_quant_scale": asked.scheme.awq}
    return wanted if asked.format == "none" else wanted | {"exclude_modules": list}


def wanted_quantization_config(job: Job, file: Mapping[str, Any]) -> dict[str, Any]:
    """The same in compressed-tensors' words, which some servers read instead. `file` is hf_quant_config.json."""
    settings = wanted_settings(job)
    wanted = {key: settings[key] for key in ("quant_algo", "group_size") if settings.get(key)}
    if (weights := job.spec.quantization.scheme.weights) and weights.float_bits:
        wanted["config_groups"] = {"group_0": _wanted_group(job, weights) | {"targets": ["Linear"]}}
    if cached := job.spec.quantization.kv_scheme.numbers:
        wanted["kv_cache_scheme"] = _float_scheme(cached)
    ignored = file["quantization"].get("exclude_modules") or []
    return wanted | {"quant_method": "modelopt", "ignore": ignored, "producer": file.get("producer", PRESENT)}


def undeclared(config: Any) -> Any:
    """A source's config.json, less all that it says of its own quantization."""
    if not isinstance(config, dict):
        return config
    said = ("quantization_config", "compression_config")
    return {key: undeclared(value) for key, value in config.items() if key not in said}


def exclusion_problems(tensors: Mapping[str, Tensor], patterns: Sequence[str], job: Job) -> Iterator[str]:
    """A loader quantizes each linear layer whose whole name no pattern matches, and says nothing of a wrong guess."""
    asked = job.spec.quantization
    if asked.format == "none":
        return
    declared = re.compile("|".join(map(translate, patterns)) or "(?!)")
    # A tied head has no tensor of its own.
    quantized = {"lm_head": False} if job.shape.tied_embeddings and job.shape.family.native else {}
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        is_matrix = part == "weight" and tensor.dim() > 1 and not _EMBEDDING.search(f".{module}")
        if is_matrix or (module.endswith(".experts") and part.endswith("_proj")):
            quantized[module] = tensor.element_size() == 1 and quantized.get(module, True)
    needed = _asked_for(quantized, job)
    for module, is_quantized in quantized.items():
        if is_quantized and (declared.match(module) or is_excluded(module, asked.exclude_modules)):
            yield f"{module} is excluded, but is stored quantized"
        elif not is_quantized and not declared.match(module):
            yield f"{module} is stored unquantized, but is not in exclude_modules"
        elif not is_quantized and module in needed:
            yield f"{module} is stored unquantized, and the spec does not exclude it"
    if not any(quantized.values()):
        yield f"no layer is stored as {asked.format}"


def _asked_for(modules: Collection[str], job: Job) -> set[str]:
    """The modules that are known to take the format: a native family's projections, and any model's routed experts."""
    patterns, blocks, needed = job.spec.quantization.exclude_modules, dict[str, list[str]](), set[str]()
    for module in modules:
        if not (layer := re.match(_LAYER, module)) or int(layer["layer"]) >= job.shape.layers:
            continue
        if found := _ROUTED.fullmatch(module):
            blocks.setdefault(found["block"], []).append(module)
        elif job.shape.family.native and _DENSE.fullmatch(module) and not is_excluded(module, patterns):
            needed.add(module)
    # A loader gives all of a layer's experts one format.
    for block, experts in blocks.items():
        # transformers' names for them count too.
        number, _, inner = block.rpartition("layers.")[2].partition(".")
        paths = product(("model.layers", "model.language_model.layers"), (inner, "mlp."))
        spellings = [f"{block}experts", *(f"{path}.{number}.{each}experts" for path, each in paths)]
        if not any(is_excluded(module, patterns) for module in experts + spellings):
            needed.update(experts)
    return needed


def _wanted_group(job: Job, weights: Numbers) -> dict[str, Any]:
    numbers, scaling = _float_scheme(weights), job.spec.quantization.scheme.scaling
    if scaling == "tile":
        return {"weights": numbers | {"strategy": "block", "block_structure": [TILE, TILE]}}
    if scaling == "row":
        by_token = numbers | {"dynamic": True, "strategy": "token"}
        return {"input_activations": by_token, "weights": numbers | {"strategy": "channel"}}
    if size := group_size(job.spec, job.shape):
        numbers["group_size"] = size
    return {"input_activations": numbers, "weights": numbers}


def _float_scheme(numbers: Numbers) -> dict[str, Any]:
    return {"dynamic": False, "num_bits": numbers.bits, "type": "float"}
