"""Checks of a DiT artifact's files, before anything runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from enginebuild_api.resources.spec import Dtype
from enginebuild_api.resources.spec.diffusion import Diffusion
from enginebuild_builder.checkpoint.expected import ArtifactError, key_problems, read_object
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.diffusion.tensors import FP8_TYPE, Tensors, parameters, real_values
from enginebuild_builder.modeling.codecs import relative_error


def config_problems(folder: Path, expected: Mapping[str, Any], is_engine: bool) -> list[str]:
    try:
        config = read_object(folder, CONFIG_NAME)
    except ArtifactError as error:
        return [str(error)]
    return list(key_problems(_pruned(config.get("pretrained_config"), expected) if is_engine else config, expected))


def _pruned(found: Any, expected: object) -> object:
    """Less the keys that TensorRT-LLM adds to an engine's."""
    if not (isinstance(found, Mapping) and isinstance(expected, Mapping)):
        return found
    return {key: _pruned(found[key], value) for key, value in expected.items() if key in found}


def onnx_problems(path: Path) -> list[str]:
    import onnx

    try:
        onnx.checker.check_model(str(path))
    except onnx.checker.ValidationError:
        return [f"{path.name} is missing or is not a valid ONNX model"]
    return []


def read_shard(path: Path, model: Diffusion, dtype: Dtype, fp8: bool, ranks: int) -> tuple[Tensors, list[str]]:
    """The tensors, and where they differ from those that TensorRT-LLM would load."""
    try:
        shard = load_file(path)
    except (OSError, SafetensorError):
        return {}, [f"{path.name} is missing or damaged"]
    problems = []
    for parameter in parameters(model, fp8):
        shape = parameter.part(torch.empty(parameter.shape, device="meta"), ranks, 0).shape
        wanted, tensor = parameter.fixed_type or getattr(torch, dtype), shard.get(parameter.name)
        if tensor is None or (tensor.dtype, tensor.shape) != (wanted, shape):
            problems.append(f"{path.name} lacks {parameter.name} as {wanted} {list(shape)}")
    unknown = shard.keys() - {parameter.name for parameter in parameters(model, fp8)}
    return shard, problems + [f"{path.name} holds {name}, which a DiT has no place for" for name in sorted(unknown)]


def worst_tensor(shard: Tensors, source: Tensors, model: Diffusion, ranks: int, rank: int) -> tuple[float, str]:
    """The largest relative error against the source, which is first cast as the tensor was."""
    errors = []
    for parameter in parameters(model, fp8=False):
        name = parameter.name
        expected = parameter.part(real_values(source, name), ranks, rank)
        if shard[name].dtype is not FP8_TYPE:
            expected = expected.to(shard[name].dtype).float()
        errors.append((relative_error(real_values(shard, name), expected), name))
    return max(errors)
