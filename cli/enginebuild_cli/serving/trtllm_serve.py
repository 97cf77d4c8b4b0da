"""trtllm-serve, TensorRT-LLM's OpenAI-compatible server. It starts its own ranks."""

from typing import Any

import yaml

from enginebuild_cli.errors import NegativeVerdictError
from enginebuild_cli.serving.model import Model
from enginebuild_cli.serving.releases import LAST_WITH_ENGINES, LATEST, matching_image
from enginebuild_cli.serving.server import Server

_IMAGES = {release: f"nvcr.io/nvidia/tensorrt-llm/release:{release}" for release in (LAST_WITH_ENGINES, LATEST)}
_CONFIG = "/etc/trtllm-serve/config.yaml"
_PORT = 8000


def trtllm_serve(model: Model, path: str, image: str | None) -> Server:
    options: dict[str, object] = {
        "host": "0.0.0.0",
        "port": _PORT,
        "backend": "tensorrt" if model.is_engine else "pytorch",
        "tokenizer": model.tokenizer_path(path),
        "tp_size": model.layout.tensor,
        "pp_size": model.layout.pipeline,
    }
    if model.layout.context > 1:
        options["cp_size"] = model.layout.context
    if not model.is_engine and model.layout.moe_expert > 1:
        options["ep_size"] = model.layout.moe_expert
    if limits := model.manifest.limits:
        options |= {
            "max_batch_size": limits.max_batch_size,
            "max_num_tokens": limits.max_num_tokens,
            "max_seq_len": limits.max_seq_len,
            "max_beam_width": limits.max_beam_width,
            "config": _CONFIG,
        }
    switches = {"enable_chunked_prefill": model.needs_chunks, "trust_remote_code": model.has_code}
    flags = [f"--{name}={value}" for name, value in options.items()]
    return Server(
        image=image or matching_image(model, _IMAGES),
        command=["trtllm-serve", "serve", path, *flags, *(f"--{name}" for name, on in switches.items() if on)],
        files={_CONFIG: yaml.safe_dump(_engine_config(model))} if limits else {},
        ports={"http": _PORT},
        ready_path="/health",
    )


def _engine_config(model: Model) -> dict[str, Any]:
    """The settings that have no flag."""
    cache: dict[str, object] = {"enable_block_reuse": model.pages_context}
    if windows := model.manifest.attention_windows:
        cache["max_attention_window"] = windows
    config = {"kv_cache_config": cache}
    if lookahead := model.lookahead:
        if not lookahead.verification_set_size:
            raise NegativeVerdictError(
                "trtllm-serve refuses a lookahead verificationSetSize of 0. Use --server triton."
            )
        config["speculative_config"] = {
            "decoding_type": "Lookahead",
            "max_window_size": lookahead.window_size,
            "max_ngram_size": lookahead.ngram_size,
            "max_verification_set_size": lookahead.verification_set_size,
        }
    return config
