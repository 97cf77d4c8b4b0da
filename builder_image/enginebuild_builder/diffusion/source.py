"""Reads a DiT's own checkpoint, without running pickled code, and compares it with spec.diffusion."""

import argparse
import math
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import MODEL
from enginebuild_api.resources.spec.diffusion import VAE_STRIDE, Diffusion
from enginebuild_builder.diffusion.tensors import FP8_TYPE, Parameter, Tensors, is_fp8, parameters

_FLOAT_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def read_tensors(path: Path, field: str) -> Tensors:
    """The file is mapped, so only tensors that are used are read."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # DiT's training script stores its arguments beside the weights. A Namespace only holds values.
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        message = f"{path.name} is not a plain file of tensors, and pickled code is never run."
        remedy = "Save its state dict alone, or as safetensors."
        raise BuildError(Reason.SOURCE_CORRUPT, field, message, remedy) from None
    except MemoryError:
        raise
    except Exception as error:  # Each reader has its own ways to fail on a damaged file.
        message = f"cannot read {path.name} ({type(error).__name__})."
        raise BuildError(Reason.SOURCE_CORRUPT, field, message, "Copy or download the file again.") from None
    if not isinstance(stored, Mapping):
        raise BuildError(Reason.SOURCE_CORRUPT, field, f"{path.name} holds no state dict.", "Save one in its place.")
    # A training checkpoint is sampled with its averaged weights.
    nested = (stored.get(key) for key in ("ema", "model", "state_dict"))
    state = next((each for each in nested if isinstance(each, Mapping)), stored)
    return {str(name): value.detach() for name, value in state.items() if isinstance(value, Tensor)}


def load_source(job: Job) -> Tensors:
    assert job.spec.diffusion
    (name,) = job.inputs[MODEL].files
    return read_dit(Path(job.source_dir, name), job.spec.diffusion, job.spec.quantization.format == "fp8")


def read_dit(path: Path, model: Diffusion, fp8_wanted: bool) -> Tensors:
    """The whole model under TensorRT-LLM's names. It has scales if the file is already FP8."""
    stored = read_tensors(path, MODEL)
    _require_stated_shape(stored, path, model)
    if is_fp8(stored) and not fp8_wanted:
        message = f"{path.name} is already FP8."
        raise BuildError(Reason.INVALID_SPEC, "spec.quantization.format", message, "Set it to fp8.")
    wanted = parameters(model, is_fp8(stored))
    if extra := stored.keys() - {parameter.source_name for parameter in wanted}:
        message = f"a DiT has no place for {min(extra)} in {path.name}."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use a checkpoint of the original DiT.")
    return {parameter.name: _checked(stored, path, parameter) for parameter in wanted}


def _require_stated_shape(stored: Tensors, path: Path, model: Diffusion) -> None:
    """The number of heads is the one size that no tensor shows."""
    try:
        hidden, _, patch, _ = stored["x_embedder.proj.weight"].shape
        found = {
            "imageSize": math.isqrt(stored["pos_embed"].shape[1]) * patch * VAE_STRIDE,
            "patchSize": patch,
            "hiddenSize": hidden,
            "layers": len({name.split(".")[1] for name in stored if name.startswith("blocks.")}),
            "classes": stored["y_embedder.embedding_table.weight"].shape[0] - 1,
        }
        if (width := stored["blocks.0.mlp.fc1.weight"].shape[0]) != int(hidden * model.mlp_ratio):
            found["mlpRatio"] = width / hidden  # type: ignore[assignment]
    except (KeyError, IndexError, ValueError, ZeroDivisionError):
        message = f"{path.name} is not a DiT with the original's tensor names, such as x_embedder.proj.weight."
        remedy = "Use a checkpoint of facebookresearch/DiT, not its diffusers port."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, remedy) from None
    stated = model.dump()
    if wrong := [f"{name} to {value}, not {stated[name]}" for name, value in found.items() if value != stated[name]]:
        message = f"it does not fit {path.name}."
        raise BuildError(Reason.INVALID_SPEC, "spec.diffusion", message, f"Set {'; '.join(wrong)}.")


def _checked(stored: Tensors, path: Path, parameter: Parameter) -> Tensor:
    tensor = stored.get(parameter.source_name)
    if tensor is None:
        problem = "is missing"
    else:
        if parameter.fixed_type is FP8_TYPE and tensor.dtype is torch.int8:
            tensor = tensor.view(FP8_TYPE)
        tensor = tensor.reshape(tensor.shape or [1])
        types = (parameter.fixed_type,) if parameter.fixed_type else _FLOAT_TYPES
        if tensor.shape == parameter.shape and tensor.dtype in types:
            return tensor
        wanted = f"{parameter.fixed_type or 'float'} {list(parameter.shape)}"
        problem = f"is {tensor.dtype} {list(tensor.shape)}, not {wanted}"
    message = f"{parameter.source_name} in {path.name} {problem}."
    raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Use a whole checkpoint of a DiT.")
