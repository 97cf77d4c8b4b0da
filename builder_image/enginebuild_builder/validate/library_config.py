"""The config check of an engine that TensorRT-LLM's own class converted. Each class has its own keys for the rest."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from enginebuild_api.models.rotary import DEFAULT_BASE, default_table_fits, rope_type
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference.config import RankMapping, read_settings
from enginebuild_builder.validate.config import differences, needed_positions, quantization_problems

# Of MoeConfig's normalization modes, those after which the chosen experts' weights sum to 1.
_RENORMALIZING = (1, 4)


class _Experts(BaseModel):
    num_experts: int | None = 0
    normalization_mode: int | None = 1


class _CommonConfig(BaseModel):
    dtype: str
    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    mapping: RankMapping
    quantization: StoredQuantization = StoredQuantization()
    max_position_embeddings: int | None = None
    rotary_base: float | None = None
    rotary_scaling: dict[str, Any] | None = None
    moe: _Experts | None = None


def library_config_problems(job: Job, ranks: int) -> list[str]:
    """Raises an ArtifactError for an engine that cannot run on these ranks."""
    config = read_settings(_CommonConfig, Path(job.artifact_dir, "config.json"), "pretrained_config")
    if fatal := differences(("mapping.world_size", config.mapping.world_size, ranks)):
        raise ArtifactError(fatal[0])
    problems = _position_problems(config, job) + _expert_problems(config, job)
    problems += quantization_problems(config.quantization, job)
    return problems + differences(
        ("dtype", config.dtype, job.dtype),
        ("num_hidden_layers", config.num_hidden_layers, job.shape.layers),
        ("hidden_size", config.hidden_size, job.shape.hidden_size),
        ("num_attention_heads", config.num_attention_heads, job.shape.heads),
    )


def _position_problems(config: _CommonConfig, job: Job) -> list[str]:
    problems, scaling = [], config.rotary_scaling or {}
    if rope_type(job.shape) == "yarn":
        problems = differences(("max_position_embeddings", config.max_position_embeddings, needed_positions(job.shape)))
    base, kind = config.rotary_base or DEFAULT_BASE, scaling.get("type") or scaling.get("rope_type") or "default"
    if not (job.spec.build.has_attention_plugin or job.spec.weightless or default_table_fits(base, kind)):
        problems.append(f"attention without the plugin does not apply {kind} rope of base {base:g}")
    return problems


def _expert_problems(config: _CommonConfig, job: Job) -> list[str]:
    if not (config.moe and config.moe.num_experts):
        return []
    wanted = json.loads(Path(job.source_dir, "config.json").read_bytes()).get("norm_topk_prob")
    mode = config.moe.normalization_mode
    if wanted is None or bool(wanted) == (mode in _RENORMALIZING):
        return []
    return [f"moe.normalization_mode is {mode}, and the source's norm_topk_prob is {wanted}"]
