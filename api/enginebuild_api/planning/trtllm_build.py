"""The command line of TensorRT-LLM 1.2.1's `trtllm-build`."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from enginebuild_api.models.adapters import AdapterShape
from enginebuild_api.planning.trtllm_flags import read_extra_args
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.lora import Lora

# By flag, without its dashes. True is a flag with no value, and None and False leave the flag out.
Options = Mapping[str, str | int | bool | list[str] | None]


def trtllm_build_argv(job: Job) -> list[str]:
    folder = job.checkpoint_dir
    model = {"model_config": f"{folder}/config.json"} if job.spec.weightless else {"checkpoint_dir": folder}
    return command_line(job, {**model, "output_dir": job.artifact_dir, **engine_options(job)})


def command_line(job: Job, options: Options) -> list[str]:
    """The command with these options, the timing cache and refit."""
    caches = {
        "input_timing_cache": job.timing_cache if job.spec.build.timing_cache else None,
        # Always given: the default is in the working directory, and failing to write it fails a finished build.
        "output_timing_cache": str(private_timing_cache(job)),
    }
    argv = ["python3", "-m", "enginebuild_builder.engine.refit"] if job.spec.build.refit else []
    argv.append("trtllm-build")
    for name, value in {**options, **caches}.items():
        if value is True:
            argv.append(f"--{name}")
        elif value is not None and value is not False:
            argv += [f"--{name}", *(value if isinstance(value, list) else [str(value)])]
    return argv


def engine_options(job: Job) -> Options:
    """What is asked of the engine, which its config.json is later compared with."""
    spec, build = job.spec, job.spec.build
    if spec.diffusion:
        return _dit_options(job)
    plugins, fmha = build.plugins, build.context_fmha
    gemm = "auto" if spec.served_lora else spec.quantization.scheme.gemm_plugin
    return {
        **spec.limits.explicit(job.shape.max_positions).model_dump(by_alias=False),
        "gpt_attention_plugin": plugins.attention,
        "gemm_plugin": plugins.gemm or gemm,
        "moe_plugin": plugins.moe,
        "gemm_swiglu_plugin": plugins.gemm_swiglu,
        "low_latency_gemm_plugin": plugins.low_latency_gemm,
        "low_latency_gemm_swiglu_plugin": plugins.low_latency_gemm_swiglu,
        "gemm_allreduce_plugin": plugins.gemm_all_reduce,
        "context_fmha": _switch(fmha.enabled),
        "use_paged_context_fmha": _switch(paged_context_fmha(spec)),
        "use_fp8_context_fmha": _switch(fmha.fp8),
        "remove_input_padding": _switch(build.packs_input),
        "kv_cache_type": build.kv_cache,
        "tokens_per_block": build.tokens_per_block,
        "use_fused_mlp": _switch(build.fused_mlp),
        "reduce_fusion": _switch(build.reduce_fusion),
        "multiple_profiles": _switch(build.multiple_profiles),
        "opt_num_tokens": build.opt_num_tokens,
        "logits_dtype": build.logits.dtype,
        "gather_context_logits": build.logits.gather_context,
        "gather_generation_logits": build.logits.gather_generation,
        "speculative_decoding_mode": "lookahead_decoding" if spec.speculative else None,
        "max_draft_len": spec.speculative.lookahead.draft_len if spec.speculative else None,
        **_lora_options(job),
        **read_extra_args(build.extra_args),
    }


def paged_context_fmha(spec: EngineBuildSpec) -> bool | None:
    """None leaves it to TensorRT-LLM, which turns it on unless the KV cache's format forbids."""
    build = spec.build
    can_use = build.fuses_attention and build.kv_cache == "paged"
    # TensorRT-LLM tests context parallelism only without it.
    if build.context_fmha.paged is None and (not can_use or spec.parallelism.context > 1):
        return False
    return build.context_fmha.paged


def private_timing_cache(job: Job) -> PurePosixPath:
    """trtllm-build does not write its cache atomically, so it never writes the shared one."""
    return job.request.run_dir / "timing.cache"


def adapter_copies(job: Job) -> dict[str, PurePosixPath]:
    """Where trtllm-build reads each adapter, by field.

    Every rank copies an adapter, with its mode, to one path. After a read-only original, the second would fail.
    """
    return {field: job.request.run_dir / "lora" / str(position) for position, field in enumerate(job.spec.adapters())}


def _dit_options(job: Job) -> Options:
    return {
        # A DiT reads only the batch size. The rest keep trtllm-build from guessing.
        **job.spec.limits.explicit(job.shape.max_positions).model_dump(by_alias=False),
        "gemm_plugin": job.spec.build.plugins.gemm,
        "remove_input_padding": "disable",
        # The plugin has no fused kernel for DiT-XL's head size of 72, so TensorRT's own attention is quicker.
        "bert_attention_plugin": "disable",
        **read_extra_args(job.spec.build.extra_args),
    }


def _lora_options(job: Job) -> Options:
    lora, plugin = job.spec.served_lora, job.spec.build.plugins.lora
    if not lora:
        return {"lora_plugin": plugin}
    # The rank and the modules are unknown only in an offline plan.
    return {
        # Without the plugin, trtllm-build drops the adapters and says nothing.
        "lora_plugin": plugin or "auto",
        "lora_dir": [str(folder) for folder in adapter_copies(job).values()],
        "lora_target_modules": engine_modules(lora, job.adapters) or None,
        "max_lora_rank": engine_rank(lora, job.adapters),
    }


def _switch(on: bool | None) -> str | None:
    return None if on is None else "enable" if on else "disable"


def engine_rank(lora: Lora, adapters: Sequence[AdapterShape]) -> int | None:
    """None only where the adapters' configs were not read."""
    return lora.max_rank or max((adapter.rank for adapter in adapters), default=None)


def engine_modules(lora: Lora, adapters: Sequence[AdapterShape]) -> list[str]:
    return lora.target_modules or sorted({module for adapter in adapters for module in adapter.modules})
