"""Holds a PyTorchCheckpoint's config.json to the source's."""

import json
from pathlib import Path
from typing import Any

from enginebuild_api.architectures import SLICED_FAMILIES
from enginebuild_api.job import Job
from enginebuild_api.reasons import BuildError
from enginebuild_api.shape import ROPE_NUMBERS, ModelShape, read_shape
from enginebuild_builder.convert.config import CONFIG_NAME, checkpoint_config
from enginebuild_builder.runtime.checkpoint import ArtifactError, CheckpointConfig
from enginebuild_builder.runtime.decoder import ACTIVATIONS
from enginebuild_builder.runtime.quantized import Quantization
from enginebuild_builder.validate.config import differences

# What saving a model may change or spell anew. The shape covers the meaning of the rope keys.
_REWRITTEN = (
    *("_name_or_path", "auto_map", "transformers_version", "use_cache"),
    *("dtype", "torch_dtype", "rope_parameters", "rope_scaling"),
)


def read_hf_config(folder: Path) -> tuple[dict[str, Any], ModelShape]:
    try:
        config = json.loads((folder / CONFIG_NAME).read_bytes())
        return config, read_shape(config)
    except BuildError as error:
        raise ArtifactError(error.message.removeprefix("spec.model: ")) from None
    except (OSError, ValueError) as error:
        raise ArtifactError(f"{CONFIG_NAME} cannot be read ({type(error).__name__})") from None


def hf_config_problems(config: dict[str, Any], shape: ModelShape, quantization: Quantization, job: Job) -> list[str]:
    source = json.loads(Path(job.source_dir, CONFIG_NAME).read_bytes())
    keys = [key for key in source if key not in _REWRITTEN and None not in (source[key], config.get(key))]
    meanings = [name for name in ModelShape.model_fields if name not in ("dtype", "quantized_with")]
    problems = differences(*((key, config[key], source[key]) for key in keys)) or differences(
        *((name, getattr(shape, name), getattr(job.shape, name)) for name in meanings)
    )
    problems += differences(*((key, config[key], job.dtype) for key in ("dtype", "torch_dtype") if config.get(key)))
    # Some servers read the format from here, and others from hf_quant_config.json.
    if algorithm := (config.get("quantization_config") or {}).get("quant_algo"):
        problems += differences(("quantization_config.quant_algo", algorithm, quantization.quant_algo))
    return problems


def has_reference_runtime(shape: ModelShape) -> bool:
    return (
        shape.family in SLICED_FAMILIES
        and shape.activation in ACTIVATIONS
        and (shape.rope_scaling is None or shape.rope_scaling["rope_type"] in ROPE_NUMBERS)
        and shape.rotary_share == 1
        and not shape.mixed_windows
    )


def runtime_config(shape: ModelShape, quantization: Quantization, job: Job) -> CheckpointConfig:
    """For slicing the checkpoint as the spec's ranks would."""
    config = checkpoint_config(shape, job.spec.parallelism.layout, job.dtype, job.spec.gpus_per_node)
    return CheckpointConfig.model_validate(config | {"quantization": quantization})
