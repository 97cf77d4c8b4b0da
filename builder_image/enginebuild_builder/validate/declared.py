"""Checks what a quantized checkpoint declares to its loaders: against the spec, and against the stored tensors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import translate
from typing import Any

from torch import Tensor

from enginebuild_api.formats import Numbers
from enginebuild_api.planning.quantized import algorithm, group_size, is_excluded
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import PRESENT

PRODUCER = {"name": "modelopt", "version": str}
_EMBEDDING = re.compile(r"embed|\.(wte|wpe)$")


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
        numbers = _float_scheme(weights) | ({"group_size": wanted["group_size"]} if "group_size" in wanted else {})
        group = {"input_activations": numbers, "weights": numbers, "targets": ["Linear"]}
        wanted["config_groups"] = {"group_0": group}
    if cached := job.spec.quantization.kv_scheme.numbers:
        wanted["kv_cache_scheme"] = _float_scheme(cached)
    ignored = file["quantization"].get("exclude_modules") or []
    return wanted | {"quant_method": "modelopt", "ignore": ignored, "producer": file.get("producer", PRESENT)}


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
            quantized[module] = tensor.element_size() == 1
    for module, is_quantized in quantized.items():
        if is_quantized and (declared.match(module) or is_excluded(module, asked.exclude_modules)):
            yield f"{module} is excluded, but is stored quantized"
        elif not is_quantized and not declared.match(module):
            yield f"{module} is stored unquantized, but is not in exclude_modules"
        elif not is_quantized and job.shape.family.native and _is_asked_for(module, job):
            yield f"{module} is stored unquantized, and the spec does not exclude it"
    if not any(quantized.values()):
        yield f"no layer is stored as {asked.format}"


def _is_asked_for(module: str, job: Job) -> bool:
    found = re.fullmatch(r"model\.layers\.(\d+)\.\w+\.\w+_proj", module)
    inside = found is not None and int(found[1]) < job.shape.layers
    return inside and not is_excluded(module, job.spec.quantization.exclude_modules)


def _float_scheme(numbers: Numbers) -> dict[str, Any]:
    return {"dynamic": False, "num_bits": numbers.bits, "type": "float"}
