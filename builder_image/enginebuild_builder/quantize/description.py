"""What a quantized checkpoint says of itself, to its loaders and in the manifest."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from enginebuild_api.formats import FORMATS, FP8, MIXED, Format
from enginebuild_api.planning.quantized import algorithm, group_size, rounded_at_build
from enginebuild_api.protocol.choices import Choices
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.header import read_header
from enginebuild_builder.checkpoint.hf_config import quantization_config, write_description, write_json
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANT_CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.linear import excluded_modules
from enginebuild_builder.quantize.selection import EXPERTS, Selection
from enginebuild_builder.system.machine import library_version

_NONE, _GROUP_SCALE_BITS = FORMATS["none"], 32


def describe_hugging_face(job: Job, folder: Path, files: Sequence[str], selections: Sequence[Selection]) -> None:
    """A checkpoint with one format is declared as that, which more loaders read than a mixture."""
    tensors = {name: each for file in files for name, each in read_header(folder / file).items()}
    formats = {each.stored[name]: scheme for each in selections for name, scheme in each.formats.items()}
    if len(schemes := set(formats.values())) > 1:
        entries = {module: _settings(job, scheme) for module, scheme in formats.items()}
        settings = {"quant_algo": MIXED, "quantized_layers": entries}
    else:
        settings = _settings(job, next(iter(schemes), _NONE))
    quantization = None
    if schemes or job.spec.quantization.kv_scheme.numbers:
        write_json(folder / QUANT_CONFIG_NAME, description := _description(job, settings, excluded_modules(tensors)))
        quantization = quantization_config(description)
    places, size = {name: each.path.name for name, each in tensors.items()}, sum(it.size for it in tensors.values())
    write_description(job.replace(artifact_dir=str(folder)), places, size, quantization)


def describe_rank_files(job: Job, excluded: list[str]) -> None:
    spec = job.spec
    # trtllm-build matches the list with modules when it makes layers, and with tensors when it rounds.
    names = excluded + [f"{name}.weight" for name in excluded] * rounded_at_build(spec)
    config = checkpoint_config(job.shape, spec.parallelism.layout, job.dtype, spec.gpus_per_node)
    settings = _settings(job, spec.quantization.scheme) | {"quant_algo": algorithm(spec)}
    write_json(Path(job.checkpoint_dir, CONFIG_NAME), config | _description(job, settings, names))


def choices_of(job: Job, model: StreamedModel, selections: Sequence[Selection]) -> Choices:
    """An engine's weights count as trtllm-build will round them."""
    formats, bits, weights = [], 0.0, 0
    for layer, selection in zip(model.layers, selections, strict=True):
        own = {name: selection.formats.get(name, _NONE) for name in selection.stored}
        formats.append({name: scheme.name for name, scheme in own.items()})
        bits += sum(weights_in(layer, name) * bits_of(job, scheme) for name, scheme in own.items())
        weights += sum(weights_in(layer, name) for name in own)
    return Choices(bits_per_weight=round(bits / max(weights, 1), 3), formats=formats)


def weights_in(layer: Layer, module: str) -> int:
    if module == EXPERTS and layer.experts:
        return layer.experts.number * sum(map(math.prod, layer.experts.shapes))
    return layer.module.get_parameter(f"{module}.weight").numel()


def bits_of(job: Job, scheme: Format) -> float:
    """For a weight, with its share of a group's scale. The scales of rows, tiles and tensors are too few to count."""
    if not scheme.weights:
        return torch.finfo(getattr(torch, job.dtype)).bits
    size = group_size(job.spec, job.shape, scheme)
    return scheme.weights.bits + ((FP8.bits if scheme.scaling == "block" else _GROUP_SCALE_BITS) / size if size else 0)


def _settings(job: Job, scheme: Format) -> dict[str, Any]:
    settings: dict[str, Any] = {"quant_algo": scheme.quant_algo}
    if size := group_size(job.spec, job.shape, scheme):
        settings["group_size"] = size
        if scheme.scaling == "group":
            settings |= {"has_zero_point": False, "pre_quant_scale": scheme.awq}
    return settings


def _description(job: Job, settings: dict[str, Any], excluded: list[str]) -> dict[str, Any]:
    """As ModelOpt's exporters write it."""
    cache = job.spec.quantization.kv_scheme.quant_algo
    settings = {"quant_algo": None, "kv_cache_quant_algo": cache} | settings
    if settings["quant_algo"]:
        settings["exclude_modules"] = sorted(excluded)
    return {"producer": {"name": "modelopt", "version": library_version("nvidia-modelopt")}, "quantization": settings}
