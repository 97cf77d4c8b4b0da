"""Triton: an engine runs in its tensorrtllm backend, and a checkpoint in the LLM API model that its image holds."""

import yaml

from enginebuild_cli.serving.model import Model
from enginebuild_cli.serving.releases import LAST_WITH_ENGINES, matching_image
from enginebuild_cli.serving.server import Server

_IMAGES = {LAST_WITH_ENGINES: "nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3"}
_MODEL = "tensorrt_llm"
_ENGINE_REPOSITORY = "/repository"
LLM_API_REPOSITORY = "/app/all_models/llmapi"
_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}

# A request has one value of each. The backend takes more inputs than these, once they are declared.
_REQUIRED = {"input_lengths": "INT32", "request_output_len": "INT32"}
_OPTIONAL = {
    **dict.fromkeys(("end_id", "pad_id", "beam_width", "runtime_top_k", "min_tokens"), "INT32"),
    **dict.fromkeys(("temperature", "runtime_top_p", "len_penalty"), "FP32"),
    **dict.fromkeys(("repetition_penalty", "presence_penalty", "frequency_penalty"), "FP32"),
    **dict.fromkeys(("return_log_probs", "stop", "streaming"), "BOOL"),
    **dict.fromkeys(("seed", "lora_task_id"), "UINT64"),
}
_RAGGED = {
    "input_ids": ("INT32", [-1]),
    "stop_words_list": ("INT32", [2, -1]),
    "bad_words_list": ("INT32", [2, -1]),
    "lora_weights": ("FP16", [-1, -1]),
    "lora_config": ("INT32", [-1, 3]),
}
_OUTPUTS = {
    "output_ids": ("INT32", [-1, -1]),
    "sequence_length": ("INT32", [-1]),
    "cum_log_probs": ("FP32", [-1]),
    "output_log_probs": ("FP32", [-1, -1]),
    "batch_index": ("INT32", [1]),
    "sequence_index": ("INT32", [1]),
}


def triton(model: Model, path: str, image: str | None, *, streaming: bool) -> Server:
    root = _ENGINE_REPOSITORY if model.is_engine else LLM_API_REPOSITORY
    files = repository(model, path, streaming=streaming)
    return Server(
        image=image or matching_image(model, _IMAGES),
        command=triton_command(model, root),
        files={f"{root}/{name}": text for name, text in files.items()},
        ports=_PORTS,
        ready_path="/v2/health/ready",
    )


def triton_command(model: Model, root: str) -> list[str]:
    """An engine has a server for each rank, of which only the first listens. The LLM API starts its own ranks."""
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    for rank in range(model.layout.world if model.is_engine else 1):
        command += [":"] * (rank > 0) + ["-n", "1", "tritonserver", f"--model-repository={root}"]
        command.append(f"--backend-config=python,shm-region-prefix-name=prefix{rank}_")
        # The LLM API model completes its own configuration from model.yaml.
        command += ["--disable-auto-complete-config"] * model.is_engine
    return command


def repository(model: Model, path: str, *, streaming: bool) -> dict[str, str]:
    """Each file's text. `path` is where the server finds the artifact."""
    if model.is_engine:
        # Triton loads no model without a version's folder.
        return {f"{_MODEL}/config.pbtxt": _engine_config(model, path, streaming), f"{_MODEL}/1/.keep": ""}
    settings = {
        "model": path,
        "tokenizer": model.tokenizer_path(path),
        "backend": "pytorch",
        "tensor_parallel_size": model.layout.tensor,
        "pipeline_parallel_size": model.layout.pipeline,
        "trust_remote_code": model.has_code,
        "triton_config": {"max_batch_size": 0, "decoupled": streaming},
    }
    if model.layout.moe_expert > 1:
        settings["moe_expert_parallel_size"] = model.layout.moe_expert
    return {f"{_MODEL}/1/model.yaml": yaml.safe_dump(settings, sort_keys=False)}


def _engine_config(model: Model, path: str, streaming: bool) -> str:
    limits = model.manifest.limits
    assert limits
    lines = [
        f'name: "{_MODEL}"',
        'backend: "tensorrtllm"',
        f"max_batch_size: {limits.max_batch_size}",
        f"model_transaction_policy {{ decoupled: {str(streaming).lower()} }}",
        "dynamic_batching { }",
        "instance_group { count: 1 kind: KIND_CPU }",
    ]
    for name, (kind, dims) in _RAGGED.items():
        lines.append(_tensor("input", name, kind, dims, "allow_ragged_batch: true", optional=name != "input_ids"))
    for name, kind in (_REQUIRED | _OPTIONAL).items():
        lines.append(_tensor("input", name, kind, [1], "reshape { shape: [] }", optional=name in _OPTIONAL))
    lines += [_tensor("output", name, kind, dims) for name, (kind, dims) in _OUTPUTS.items()]
    parameters = {
        "gpt_model_type": "inflight_fused_batching",
        "gpt_model_path": path,
        "max_beam_width": limits.max_beam_width,
        "enable_chunked_context": str(model.needs_chunks).lower(),
        "enable_kv_cache_reuse": str(model.pages_context).lower(),
        "exclude_input_in_output": "true",
        # The backend does not start without these three.
        **dict.fromkeys(("tokenizer_dir", "guided_decoding_backend", "xgrammar_tokenizer_info_path"), ""),
    }
    if windows := model.manifest.attention_windows:
        parameters["max_attention_window_size"] = ",".join(map(str, windows))
    if limits.max_lora_rank:
        parameters["lora_cache_max_adapter_size"] = limits.max_lora_rank
    if lookahead := model.lookahead:
        sizes = lookahead.model_dump(by_alias=False)
        parameters |= {"decoding_mode": "lookahead"} | {f"lookahead_{name}": size for name, size in sizes.items()}
    for name, value in parameters.items():
        lines.append(f'parameters {{ key: "{name}" value {{ string_value: "{_escaped(str(value))}" }} }}')
    return "\n".join(lines) + "\n"


def _tensor(side: str, name: str, kind: str, dims: list[int], *more: str, optional: bool = False) -> str:
    fields = [f'name: "{name}"', f"data_type: TYPE_{kind}", f"dims: {dims}", *more, *["optional: true"] * optional]
    return f"{side} {{ {' '.join(fields)} }}"


def _escaped(text: str) -> str:
    """For a string of protobuf's text format."""
    data = text.encode(errors="surrogateescape")
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in data)
