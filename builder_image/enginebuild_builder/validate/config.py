"""Compares an artifact's config.json with the source and the spec. Logits may not show a wrong value."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from enginebuild_api.models.families import family_of
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.quantized import algorithm, group_size, is_excluded, rounded_at_build
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import PRESENT, key_problems, read_object
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference.config import (
    MODULES,
    ROUTER,
    STACKS,
    CheckpointConfig,
    Moe,
    class_keys,
    read_config,
)
from enginebuild_builder.modeling.reference.rope import Rope
from enginebuild_builder.validate.declared import PRODUCER, wanted_settings

# Their values are judged by `structure_problems` and `arithmetic_problems`.
_ARITHMETIC = (
    *("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_size"),
    *("intermediate_size", "vocab_size", "norm_epsilon", "max_position_embeddings", "rotary_base", "dtype"),
)


def structure_problems(config: CheckpointConfig, job: Job, ranks: int) -> list[str]:
    """Differences that leave nothing to compare with the source."""
    shape, layout, mapping = job.shape, job.spec.parallelism.layout, config.mapping
    return differences(
        ("mapping.world_size", mapping.world_size, ranks),
        ("mapping.tp_size", mapping.tp_size, layout.tensor),
        ("mapping.pp_size", mapping.pp_size, layout.pipeline),
        ("mapping.cp_size", mapping.cp_size, layout.context),
        ("the number of ranks", ranks, layout.world),
        ("num_hidden_layers", config.num_hidden_layers, shape.layers),
        ("hidden_size", config.hidden_size, shape.hidden_size),
        ("num_attention_heads", config.num_attention_heads, shape.heads),
        ("num_key_value_heads", config.num_key_value_heads, shape.kv_heads),
        ("head_size", config.head_size, shape.head_size),
        ("intermediate_size", config.intermediate_size, shape.intermediate_size),
        ("vocab_size", config.vocab_size, shape.vocab_size),
        ("attn_bias", config.qkv_bias, shape.qkv_bias),
        ("the attention output's bias", config.attention_output_bias, shape.attention_output_bias),
        ("mlp_bias", config.mlp_bias, shape.mlp_bias),
        ("moe.num_experts", config.moe.num_experts, shape.experts),
        ("moe.top_k", config.moe.top_k, shape.experts_per_token),
        ("the experts' width", config.expert_size, shape.expert_size),
        *[("mapping's moe_tp_size and moe_ep_size", mapping.moe, job.spec.parallelism.moe)] * bool(shape.experts),
    )


def arithmetic_problems(config: CheckpointConfig, job: Job) -> list[str]:
    """Differences with which the artifact still runs."""
    shape = job.shape
    built, source = (family_of(name).runs_as or name for name in (config.architecture, shape.architecture))
    problems = differences(
        ("architecture", built, source),
        ("dtype", config.dtype, job.dtype),
        ("hidden_act", config.hidden_act.replace("swiglu", "silu"), shape.activation),
        ("norm_epsilon", config.norm_epsilon, shape.norm_epsilon),
        ("rotary_base", config.rotary_base, shape.rope_base),
        ("max_position_embeddings", config.max_position_embeddings, needed_positions(shape)),
    )
    if shape.experts:
        problems += differences(("moe.normalization_mode", config.moe.normalization_mode, int(shape.renormalizes)))
    # One scaling has many spellings, so compare their effect, far enough out for dynamic scaling to have one.
    far = range(2 * shape.max_positions, 2 * shape.max_positions + 1)
    found, wanted = (
        Rope(shape.head_size, shape.rope_base, scaling, shape.max_positions).table(far)
        for scaling in (config.rotary_scaling, shape.rope_scaling)
    )
    if not torch.allclose(found, wanted):
        problems.append(f"rotary_scaling is {config.rotary_scaling}, not {shape.rope_scaling}")
    return problems


def quantization_problems(quantization: StoredQuantization, job: Job) -> list[str]:
    wanted = job.spec.quantization
    if wanted.is_mixed:
        # Its formats are held to the spec module by module.
        return differences(("kv_cache_quant_algo", quantization.kv_cache_quant_algo, wanted.kv_scheme.quant_algo))
    rows: list[tuple[str, object, object]] = [
        ("quant_algo", quantization.quant_algo, algorithm(job.spec)),
        ("kv_cache_quant_algo", quantization.kv_cache_quant_algo, wanted.kv_scheme.quant_algo),
    ]
    if size := group_size(job.spec, job.shape):
        rows.append(("group_size", quantization.group_size, size))
    if wanted.scheme.awq:
        rows.append(("pre_quant_scale", quantization.pre_quant_scale, True))
    problems = differences(*rows)
    if rounded_at_build(job.spec):
        # trtllm-build keeps a layer plain by the module's name, and its weight by the tensor's.
        listed = set(quantization.exclude_modules or ())
        modules = {name.removesuffix(".weight") for name in listed if ".layers." in name}
        needed = modules | {f"{name}.weight" for name in modules}
        problems += [f"exclude_modules lacks {name}" for name in sorted(needed - listed)]
    return problems


def needed_positions(shape: ModelShape) -> int:
    """TensorRT-LLM applies YaRN's gain only to this many positions, so it must be the scaled length."""
    scaling = shape.rope_scaling or {}
    if scaling.get("rope_type") != "yarn":
        return shape.max_positions
    return max(shape.max_positions, math.ceil(float(scaling["original_max_position_embeddings"] * scaling["factor"])))


def differences(*rows: tuple[str, object, object]) -> list[str]:
    return [f"{key} is {found}, not {wanted}" for key, found, wanted in rows if not _same(found, wanted)]


def _same(found: object, wanted: object) -> bool:
    if isinstance(found, float) and isinstance(wanted, float):
        return math.isclose(found, wanted, rel_tol=1e-6)
    return found == wanted


def rank_key_problems(folder: Path, job: Job) -> Iterator[str]:
    """TensorRT-LLM takes any key, and has a default for most."""
    found, config, shape = read_object(folder, "config.json"), read_config(folder), job.shape
    wanted: dict[str, Any] = dict.fromkeys(_ARITHMETIC, PRESENT) | {
        "architecture": shape.architecture,
        "hidden_act": shape.activation,
        "logits_dtype": "float32",
        "position_embedding_type": "rope_gpt_neox",
        "rotary_scaling": shape.rope_scaling,
        "attn_bias": shape.qkv_bias,
        "mlp_bias": shape.mlp_bias,
        "tie_word_embeddings": shape.tied_embeddings,
        "use_parallel_embedding": True,
        "embedding_sharding_dim": 0,
        "mapping": dict.fromkeys(("world_size", "tp_size", "pp_size", "cp_size"), PRESENT)
        | {"gpus_per_node": job.spec.gpus_per_node},
        "quantization": wanted_settings(job),
    }
    wanted |= class_keys(shape.architecture, shape.max_positions)
    if shape.experts:
        # With any other activation, TensorRT-LLM's experts have no gate.
        wanted |= {"hidden_act": "swiglu", "moe": dict.fromkeys(Moe.model_fields, PRESENT)}
        wanted |= {"moe_intermediate_size": PRESENT} if config.qwen_type else {}
        if job.spec.parallelism.layout.moe_expert > 1:
            wanted["mapping"] |= dict.fromkeys(("moe_tp_size", "moe_ep_size"), PRESENT)
    if job.spec.quantization.format != "none":
        wanted["quantization"]["exclude_modules"] = _unquantized(job, config)
    if job.spec.quantization.enabled:
        wanted["producer"] = PRODUCER
    return key_problems(found, wanted)


def _unquantized(job: Job, config: CheckpointConfig) -> list[str]:
    """Every pipeline stage numbers its layers from 0, so those of the first stand for all."""
    patterns = job.spec.quantization.exclude_modules
    sources = {name: list(module.sources) for name, module in MODULES.items() if module.columns}
    if not config.dense:
        block, parts = config.expert_sources
        experts = [f"{block}.experts.{n}.{part}" for n in range(config.moe.num_experts) for part in parts.values()]
        sources = {name: each for name, each in sources.items() if not name.startswith("mlp.")}
        # A router is always listed. TensorRT-LLM keeps experts plain by the name of the layer that holds them.
        sources |= {ROUTER: [], "mlp": experts, **{f"mlp.{stack}": experts for stack in STACKS}}
    names = ["lm_head", "transformer.vocab_embedding"] + [
        f"transformer.layers.{layer}.{name}"
        for layer in job.spec.parallelism.layout.layers_of(0, job.shape.layers)
        for name, modules in sources.items()
        if all(is_excluded(f"model.layers.{layer}.{each}", patterns) for each in modules)
    ]
    return sorted(names + [f"{name}.weight" for name in names] * rounded_at_build(job.spec))
