"""The keys of the config.json of rank files. TensorRT-LLM takes any key, and has a default for most."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enginebuild_api.planning.quantized import is_excluded, rounded_at_build
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import PRESENT, key_problems, read_object
from enginebuild_builder.modeling.reference.modules import MODULES
from enginebuild_builder.validate.declared import PRODUCER, wanted_settings

# config.py judges their values.
_ARITHMETIC = (
    *("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_size"),
    *("intermediate_size", "vocab_size", "norm_epsilon", "max_position_embeddings", "rotary_base", "dtype"),
)


def rank_key_problems(folder: Path, job: Job) -> Iterator[str]:
    found, shape = read_object(folder, "config.json"), job.shape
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
    if job.spec.quantization.format != "none":
        wanted["quantization"]["exclude_modules"] = _unquantized(job)
    if job.spec.quantization.enabled:
        wanted["producer"] = PRODUCER
    return key_problems(found, {**wanted, **shape.family.rank_keys(shape)})


def _unquantized(job: Job) -> list[str]:
    """Every pipeline stage numbers its layers from 0, so those of the first stand for all."""
    names = ["lm_head", "transformer.vocab_embedding"] + [
        f"transformer.layers.{layer}.{name}"
        for layer in job.spec.parallelism.layout.layers_of(0, job.shape.layers)
        for name, module in MODULES.items()
        if module.columns
        and all(
            is_excluded(f"model.layers.{layer}.{each}", job.spec.quantization.exclude_modules)
            for each in module.sources
        )
    ]
    return sorted(names + [f"{name}.weight" for name in names] * rounded_at_build(job.spec))
