"""The config check of an engine that TensorRT-LLM's own class converted. Each class has its own keys for the rest."""

from pathlib import Path

from pydantic import BaseModel

from enginebuild_api.job import Job
from enginebuild_builder.runtime.checkpoint import ArtifactError, RankMapping, read_settings
from enginebuild_builder.runtime.quantized import Quantization
from enginebuild_builder.validate.config import differences, quantization_problems


class _CommonConfig(BaseModel):
    dtype: str
    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    mapping: RankMapping
    quantization: Quantization = Quantization()


def library_config_problems(job: Job, ranks: int) -> list[str]:
    """Raises an ArtifactError for an engine that cannot run on these ranks."""
    config = read_settings(_CommonConfig, Path(job.artifact_dir, "config.json"), "pretrained_config")
    if fatal := differences(("mapping.world_size", config.mapping.world_size, ranks)):
        raise ArtifactError(fatal[0])
    return quantization_problems(config.quantization, job) + differences(
        ("dtype", config.dtype, job.dtype),
        ("num_hidden_layers", config.num_hidden_layers, job.shape.layers),
        ("hidden_size", config.hidden_size, job.shape.hidden_size),
        ("num_attention_heads", config.num_attention_heads, job.shape.heads),
    )
