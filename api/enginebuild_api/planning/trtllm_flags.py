"""Every flag of TensorRT-LLM 1.2.1's `trtllm-build`, by who may set it."""

ON_OFF = ("enable", "disable")
_PLUGIN_TYPES = ("auto", "float16", "float32", "bfloat16", "int32", "disable")

PATHS = {
    "checkpoint_dir",
    "model_config",
    "build_config",
    "model_cls_file",
    "model_cls_name",
    "input_timing_cache",
    "output_timing_cache",
    "visualize_network",
    "output_dir",
}

# The field of the spec that decides each.
FIELDS = {
    "max_batch_size": "limits.maxBatchSize",
    "max_input_len": "limits.maxInputLen",
    "max_seq_len": "limits.maxSeqLen",
    "max_decoder_seq_len": "limits.maxSeqLen",
    "max_num_tokens": "limits.maxNumTokens",
    "max_beam_width": "limits.maxBeamWidth",
    "gpt_attention_plugin": "build.plugins.attention",
    "gemm_plugin": "build.plugins.gemm",
    "lora_plugin": "build.plugins.lora",
    "moe_plugin": "build.plugins.moe",
    "gemm_swiglu_plugin": "build.plugins.gemmSwiglu",
    "low_latency_gemm_plugin": "build.plugins.lowLatencyGemm",
    "low_latency_gemm_swiglu_plugin": "build.plugins.lowLatencyGemmSwiglu",
    "gemm_allreduce_plugin": "build.plugins.gemmAllReduce",
    "context_fmha": "build.contextFmha.enabled",
    "use_paged_context_fmha": "build.contextFmha.paged",
    "use_fp8_context_fmha": "build.contextFmha.fp8",
    "remove_input_padding": "build.removeInputPadding",
    "kv_cache_type": "build.kvCacheType",
    "paged_kv_cache": "build.kvCacheType",
    "tokens_per_block": "build.tokensPerBlock",
    "use_fused_mlp": "build.fusedMlp",
    "reduce_fusion": "build.reduceFusion",
    "multiple_profiles": "build.multipleProfiles",
    "opt_num_tokens": "build.optNumTokens",
    "logits_dtype": "build.logits.dtype",
    "gather_context_logits": "build.logits.gatherContext",
    "gather_generation_logits": "build.logits.gatherGeneration",
    "gather_all_token_logits": "build.logits",
    "speculative_decoding_mode": "speculative",
    "max_draft_len": "speculative.lookahead",
    "lora_dir": "lora.adapters",
    "lora_ckpt_source": "lora.adapters",
    "lora_target_modules": "lora.targetModules",
    "max_lora_rank": "lora.maxRank",
    "workers": "gpu.count",
}

# Flags after which there is no engine.
NO_ENGINE = {"dry_run", "help"}

# Those left to build.extraArgs, with what follows each: one of some words, a number, or nothing.
EXTRA: dict[str, tuple[str, ...] | type[int] | None] = {
    "max_encoder_input_len": int,
    "max_prompt_embedding_table_size": int,
    "max_multimodal_len": int,
    "profiling_verbosity": ("layer_names_only", "detailed", "none"),
    "log_level": ("internal_error", "error", "warning", "info", "verbose", "debug", "trace"),
    "strip_plan": None,
    "weight_sparsity": None,
    "weight_streaming": None,
    "fast_build": None,
    "enable_debug_output": None,
    "monitor_memory": None,
    "bert_attention_plugin": _PLUGIN_TYPES,
    "nccl_plugin": _PLUGIN_TYPES,
    "mamba_conv1d_plugin": _PLUGIN_TYPES,
    "fp8_rowwise_gemm_plugin": _PLUGIN_TYPES,
    "paged_state": ON_OFF,
    "dora_plugin": ON_OFF,
    "bert_context_fmha_fp32_acc": ON_OFF,
    "norm_quant_fusion": ON_OFF,
    "user_buffer": ON_OFF,
    "fuse_fp4_quant": ON_OFF,
    "streamingllm": ON_OFF,
    "pp_reduce_scatter": ON_OFF,
}

ALL = frozenset({*PATHS, *FIELDS, *NO_ENGINE, *EXTRA})


class ExtraArgsError(ValueError):
    """Its arguments are the problem and the fix, each a sentence."""


def read_extra_args(words: list[str]) -> dict[str, str | bool]:
    """Each flag's value. Only whole names and known values pass, so argparse and mpirun can find nothing else there."""
    options: dict[str, str | bool] = {}
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        name = _extra_name(flag)
        takes = EXTRA[name]
        if takes is None:
            if equals:
                raise ExtraArgsError(f"{flag} takes no value.", f"Write {flag} alone.")
            options[name] = True
            continue
        options[name] = value = value if equals else next(rest, "")
        if isinstance(takes, tuple) and value not in takes:
            raise ExtraArgsError(f"{flag} cannot be {value!r}.", f"Use one of {', '.join(takes)}.")
        if takes is int and not (value.isascii() and value.isdigit()):
            raise ExtraArgsError(f"{flag} cannot be {value!r}.", "Give a whole number.")
    return options


def _extra_name(flag: str) -> str:
    name = flag.removeprefix("--")
    if not flag.startswith("--") or not name or " " in name:
        raise ExtraArgsError(f"{flag!r} is not a flag.", "Give each flag, and each value, as an item of its own.")
    if name in EXTRA:
        return name
    # argparse takes any unambiguous beginning of a flag for the flag.
    meant = [name] if name in ALL else sorted(each for each in ALL if each.startswith(name))
    if not meant:
        raise ExtraArgsError(f"trtllm-build 1.2.1 has no {flag}.", "Remove it.")
    if len(meant) > 1 or meant[0] in EXTRA:
        raise ExtraArgsError(f"{flag} is short for --{' or --'.join(meant[:4])}.", "Write the whole flag.")
    if meant[0] in FIELDS:
        raise ExtraArgsError(f"{flag} sets what {FIELDS[meant[0]]} decides.", f"Set {FIELDS[meant[0]]} instead.")
    problem = "would set a path or load code" if meant[0] in PATHS else "would leave no engine"
    raise ExtraArgsError(f"{flag} {problem}.", "Remove it.")
