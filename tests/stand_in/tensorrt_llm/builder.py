"""A stand-in for the builder: it adjusts and refuses settings as the library does, on compute capability 9.0."""

import json
import os
import shutil
import stat
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tensorrt_llm import __version__

HEAD_SIZES = (32, 48, 64, 72, 80, 96, 104, 112, 128, 144, 160, 192, 224, 256)


def build(model, build_config):
    config, plugins = model.config, build_config.plugin_config
    heads, tp = config["num_attention_heads"], config["mapping"]["tp_size"]
    assert heads % tp == 0, "num_attention_heads must be divisible by tp_size"
    head_size = config.get("head_size") or config["hidden_size"] // heads
    is_decoder = config["architecture"] != "DiT"
    assert head_size in HEAD_SIZES or not is_decoder, f"Head size {head_size} is not supported by MMHA"
    if is_decoder and config["mapping"]["cp_size"] > 1 and not plugins["remove_input_padding"]:
        raise RuntimeError("Context parallelism with non-remove-padding is not supported yet.")
    if (plugins["gemm_swiglu_plugin"] or plugins["low_latency_gemm_swiglu_plugin"]) and not plugins["use_fused_mlp"]:
        raise RuntimeError("GemmSwiGLU plugin requires --use_fused_mlp flag")
    build_config.kv_cache_type = build_config.kv_cache_type or "paged"
    plugins |= {"dtype": config["dtype"], "paged_kv_cache": build_config.kv_cache_type == "paged"}
    adjust_limits(build_config, config)
    adjust_plugins(plugins, config)
    if plugins["use_fp8_context_fmha"] and plugins["gpt_attention_plugin"] and has_plain_attention_output(config):
        raise RuntimeError("[TRT] [E] GPTAttentionPlugin: Assertion failed: no attention_output_orig_quant_scale")
    fault = os.environ.get("STAND_IN_BUILD_FAULT") if model.rank == config["mapping"]["world_size"] - 1 else None
    if fault == "out-of-memory":
        raise RuntimeError("[TRT] [E] [virtualMemoryBuffer.cpp] Error Code 2: OutOfMemory (no further information)")
    if model.rank == 0:
        # Each build adds a line to the timings that it was given.
        known = Path(build_config.input_timing_cache or "")
        Path(build_config.output_timing_cache).write_text((known.read_text() if known.is_file() else "") + "stand-in\n")
    return Engine(config, build_config, model.rank, None if fault == "no-engine" else model.weights)


def has_plain_attention_output(config):
    """FP8 context FMHA takes its output scale from that layer, and the plugin expects one."""
    names = [f"transformer.layers.{index}.attention.dense" for index in range(config["num_hidden_layers"])]
    return any(
        fnmatchcase(name, each) for name in names for each in config["quantization"].get("exclude_modules") or []
    )


def adjust_limits(asked, config):
    plugins = asked.plugin_config
    asked.max_seq_len = asked.max_seq_len or config.get("max_position_embeddings") or 2048
    asked.max_input_len = min(asked.max_input_len, asked.max_seq_len)
    whole_batch = asked.max_batch_size * asked.max_seq_len
    if plugins["remove_input_padding"]:
        least = plugins["tokens_per_block"] if plugins["context_fmha"] else asked.max_input_len
        asked.max_num_tokens = max(min(asked.max_num_tokens, whole_batch), least)
    else:
        asked.max_num_tokens = whole_batch
    if asked.max_draft_len:
        asked.max_seq_len += asked.max_draft_len
        asked.max_num_tokens = max(asked.max_num_tokens, asked.max_batch_size * (asked.max_draft_len + 1))


def adjust_plugins(plugins, config):
    quantization = config.get("quantization") or {}
    weights, cache = quantization.get("quant_algo"), quantization.get("kv_cache_quant_algo")
    if config["mapping"]["tp_size"] == 1 or config["architecture"] not in ("LlamaForCausalLM", "Gemma2ForCausalLM"):
        plugins["reduce_fusion"] = False
    plugins["user_buffer"] &= plugins["reduce_fusion"]
    if not plugins["context_fmha"]:
        plugins["use_paged_context_fmha"] = plugins["use_fp8_context_fmha"] = False
    elif weights not in ("FP8", "W4A8_AWQ", "NVFP4"):
        plugins["use_fp8_context_fmha"] = False
        plugins["use_paged_context_fmha"] &= cache != "FP8"
    elif plugins["use_paged_context_fmha"]:
        plugins["use_fp8_context_fmha"] = cache == "FP8"
    plugins["use_paged_context_fmha"] &= cache != "INT8"
    plugins["nccl_plugin"] = config["dtype"] if config["mapping"]["world_size"] > 1 else None


@dataclass
class Engine:
    config: dict
    build_config: object
    rank: int
    weights: bytes | None

    def save(self, engine_dir):
        """In the library's order: adapters by every rank, then config.json, then the engine."""
        folder, adapters = Path(engine_dir), self.build_config.lora_config["lora_dir"]
        folder.mkdir(parents=True, exist_ok=True)
        if not adapters:
            shutil.rmtree(folder / "lora", ignore_errors=True)
        for index, adapter in enumerate(adapters):
            (folder / f"lora/{index}").mkdir(parents=True, exist_ok=True)
            for name in ("adapter_config.json", "adapter_model.safetensors"):
                target = folder / f"lora/{index}/{name}"
                if target.exists() and not target.stat().st_mode & stat.S_IWUSR:  # Also when root runs the tests.
                    raise PermissionError(f"[Errno 13] Permission denied: '{target}'")
                shutil.copy2(Path(adapter, name), target)
        if self.rank == 0:
            lora = self.build_config.lora_config | {"lora_dir": [f"lora/{index}" for index in range(len(adapters))]}
            settings = vars(self.build_config) | {"lora_config": lora}
            whole = {"version": __version__, "pretrained_config": self.config, "build_config": settings}
            (folder / "config.json").write_text(json.dumps(whole, indent=4))
        if self.weights:
            (folder / f"rank{self.rank}.engine").write_bytes(self.weights)
