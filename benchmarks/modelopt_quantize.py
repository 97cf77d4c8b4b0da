"""Plain ModelOpt with its own presets: the peer of our quantization in the benchmark, and its oracle in the tests."""

import copy
import sys
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from transformers import AutoModelForCausalLM

from enginebuild_api.planning.quantized import group_size
from enginebuild_api.protocol.job import Job
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.system.files import fsync

# On an H100, smaller batches are slower and larger ones no faster.
_BATCH_ROWS = 128
_PRESETS = {
    "fp8": "FP8_DEFAULT_CFG",
    "fp8_row": "FP8_PER_CHANNEL_PER_TOKEN_CFG",
    "fp8_block": "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG",
    "int8_sq": "INT8_SMOOTHQUANT_CFG",
    "int8_wo": "INT8_WEIGHT_ONLY_CFG",
    "int4_wo": "INT4_BLOCKWISE_WEIGHT_ONLY_CFG",
    "int4_awq": "INT4_AWQ_CFG",
    "w4a8_awq": "W4A8_AWQ_BETA_CFG",
    "nvfp4": "NVFP4_DEFAULT_CFG",
}


def preset(job: Job) -> dict[str, Any]:
    settings = job.spec.quantization
    config: dict[str, Any] = copy.deepcopy(getattr(mtq, _PRESETS[settings.format]))
    if settings.scheme.scaling == "group":
        _set_groups(config, group_size(job.spec, job.shape))
    changes: dict[str, Any] = {f"{pattern}.*_quantizer": None for pattern in settings.exclude_modules}
    if settings.kv_cache != "none":
        changes["*[kv]_bmm_quantizer"] = {"num_bits": (4, 3) if settings.kv_cache == "fp8" else 8, "axis": None}
    for name, change in changes.items():
        if isinstance(config["quant_cfg"], dict):
            config["quant_cfg"][name] = change or {"enable": False}
        else:
            config["quant_cfg"].append({"quantizer_name": name, "cfg": change, "enable": bool(change)})
    return config


def _set_groups(config: object, size: int | None) -> None:
    if isinstance(config, dict) and "block_sizes" in config:
        config["block_sizes"][-1] = size
    elif isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            _set_groups(part, size)


@torch.no_grad()
def quantized_model(job: Job, device: str) -> Any:
    config = Pretrained(Path(job.source_dir), job.shape, trust_remote_code=False).config()
    model = AutoModelForCausalLM.from_pretrained(job.source_dir, config=config, dtype=job.dtype, device_map=device)
    tokens = torch.cat(calibration_tokens(job, load_tokenizer(job))).to(device)

    def feed(_: object) -> None:
        for batch in tokens.split(_BATCH_ROWS):
            model.base_model(batch, use_cache=False)

    return mtq.quantize(model, preset(job), feed)


if __name__ == "__main__":
    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    export_hf_checkpoint(quantized_model(job, "cuda" if job.spec.gpus else "cpu"), export_dir=sys.argv[2])
    for path in Path(sys.argv[2]).iterdir():
        fsync(path)
