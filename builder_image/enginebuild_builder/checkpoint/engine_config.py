"""Reads what an engine's config.json says was built. trtllm-build changes settings with a log line at most."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import windowed_layers
from enginebuild_api.models.spellings import respelled
from enginebuild_api.planning.trtllm_build import engine_options
from enginebuild_api.planning.trtllm_flags import FIELDS
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import EngineLimits

# config.json spells these in its own way, and others say whether they took effect.
_NOT_COMPARED = ("lora_dir", "lora_target_modules", "speculative_decoding_mode")
_FIELDS = FIELDS | {"gpus_per_node": "gpu.perNode"}
_WHY = {
    "gpus_per_node": "The runners choose each rank's GPU by it.",
    "max_seq_len": "Speculative decoding adds the draft length.",
    "max_num_tokens": "It is kept within maxBatchSize x maxSeqLen, and must hold a block, an unfused prompt, "
    "a padded batch and every request's draft.",
    "use_paged_context_fmha": "It needs context FMHA, and a KV cache that is unquantized or FP8 with FP8 weights. "
    "There is no chunked context or KV reuse without it.",
    "use_fp8_context_fmha": "It needs FP8 activations and compute capability 8.9. With paged context FMHA, it is on "
    "exactly when the KV cache is FP8.",
    "reduce_fusion": "It needs tensor parallelism, and a family that takes it.",
    "gemm_plugin": "NVFP4 takes its own plugin.",
}


def compare_with_request(job: Job) -> list[str]:
    """A warning for each adjustment. Raises for a difference that makes it another engine than was asked for."""
    built = _read(job)
    for name, wanted, found in _essentials(job, built):
        if found != wanted:
            reason = Reason.WORLD_SIZE_MISMATCH if name.endswith("_size") else Reason.BUILD_FAILED
            raise BuildError(reason, "", f"trtllm-build made an engine whose {name} is {found}, not {wanted}.")
    if not job.spec.is_text_engine:
        return []
    asked = {"use_paged_context_fmha": "enable", "gpus_per_node": job.spec.gpus_per_node} | {
        name: value for name, value in engine_options(job).items() if value is not None and value is not False
    }
    warnings = []
    for name, wanted in asked.items():
        if name in built and name not in _NOT_COMPARED and _spelled(built[name], job) != _spelled(wanted, job):
            field, found = _FIELDS.get(name, "build.extraArgs"), _spelled(built[name], job)
            warning = f"spec.{field}: trtllm-build changed {name} from {wanted} to {found}. {_WHY.get(name, '')}"
            warnings.append(warning.strip())
    limits = _limits(built)
    if limits.max_prompt_len < min(built["max_input_len"], _room(built)):
        chunked = limits.max_chunked_prompt_len
        warnings.append(
            f"spec.limits.maxNumTokens: the engine takes prompts of at most {limits.max_prompt_len} tokens"
            + (f", or {chunked} when it is served with chunked context." if chunked else ".")
        )
    return warnings


def engine_limits(job: Job) -> EngineLimits | None:
    """None for an artifact that is not a text engine."""
    return _limits(_read(job)) if job.spec.is_text_engine else None


def attention_windows(job: Job) -> list[int] | None:
    """None unless the model's own windows are shorter than a text engine's sequences."""
    if not (limits := engine_limits(job)):
        return None
    windows = model_windows(job, limits.max_seq_len)
    return windows if min(windows) < limits.max_seq_len else None


def model_windows(job: Job, longest: int) -> list[int]:
    """The model's own attention window for each layer, as a pattern that repeats."""
    window = min(job.shape.sliding_window or longest, longest)
    if not job.shape.mixed_windows:
        return [window]
    config = json.loads(Path(job.source_dir, "config.json").read_bytes())
    family = job.shape.family
    return [window if each else longest for each in windowed_layers(respelled(config, family), family)]


def _limits(built: dict[str, Any]) -> EngineLimits:
    longest = min(built["max_input_len"], _room(built))
    # A padded engine's max_num_tokens covers its whole batch.
    prompt = min(longest, built["max_num_tokens"])
    chunks = built["use_paged_context_fmha"] and built["remove_input_padding"] and built["kv_cache_type"] == "paged"
    return EngineLimits(
        max_batch_size=built["max_batch_size"],
        max_prompt_len=prompt,
        max_chunked_prompt_len=longest if chunks and built["gpt_attention_plugin"] else None,
        max_seq_len=_room(built) + 1,
        max_num_tokens=built["max_num_tokens"],
        max_beam_width=built["max_beam_width"],
        max_draft_len=built["max_draft_len"] or None,
        max_lora_rank=built["max_lora_rank"] if built["lora_plugin"] else None,
    )


def _room(built: dict[str, Any]) -> int:
    """The longest prompt that leaves room for a draft and one new token."""
    return int(built["max_seq_len"] - built["max_draft_len"] - 1)


def _essentials(job: Job, built: dict[str, Any]) -> Iterator[tuple[str, object, object]]:
    spec, layout = job.spec, job.spec.parallelism.layout
    sizes = {"world": layout.world, "tp": layout.tensor, "pp": layout.pipeline, "cp": layout.context}
    yield from ((f"{name}_size", size, built.get(f"{name}_size", 1)) for name, size in sizes.items())
    yield "dtype", job.dtype, built["dtype"]
    yield "use_refit", spec.build.refit, built["use_refit"]
    yield "number of adapters", len(spec.adapters()), len(built["lora_dir"]) if built["lora_plugin"] else 0


def _spelled(value: object, job: Job) -> str:
    """As on the command line."""
    words = {None: "disable", False: "disable", True: "enable", "auto": job.dtype}
    return words.get(value, str(value)) if value is None or isinstance(value, bool | str) else str(value)


def _read(job: Job) -> dict[str, Any]:
    """The settings of all sections, side by side."""
    try:
        config = json.loads(Path(job.artifact_dir, "config.json").read_bytes())
        build, model = config["build_config"], config["pretrained_config"]
        from_model = {name: model[name] for name in ("dtype", "logits_dtype")} | model["mapping"]
        cache = {"kv_cache_type": str(build["kv_cache_type"]).lower()}
        return {**build, **build["plugin_config"], **build["lora_config"], **from_model, **cache}
    except (ValueError, KeyError, TypeError) as error:
        message = f"The config.json that trtllm-build wrote is not that of TensorRT-LLM 1.2.1: {error!r}."
        raise BuildError(Reason.VERSION_MISMATCH, "", message) from None
