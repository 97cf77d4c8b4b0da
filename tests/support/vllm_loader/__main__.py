"""Loads checkpoints on CPU with vLLM's config parser, model classes and weight loader. No kernel runs.

    ./dev exec-vllm python -m tests.support.vllm_loader REPORT.json FOLDER...

The report has, for each folder, a result for each file that declares its quantization. vLLM prefers config.json and
TensorRT-LLM prefers hf_quant_config.json, so both must be right.
"""

import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_TARGET_DEVICE": "cpu",
}


def declarations(folder):
    """By the name of a file, what to override in the model's config so that vLLM follows that file."""
    yield "config.json", {}
    if (path := folder / "hf_quant_config.json").exists():
        yield path.name, {"quantization_config": {"quant_method": "modelopt", **json.loads(path.read_text())}}


def main(report, folders, scratch):
    # vLLM reads these as it is imported.
    os.environ.update(OFFLINE, VLLM_CACHE_ROOT=scratch, VLLM_CONFIG_ROOT=scratch)
    from tests.support.vllm_loader.loading import load, start

    start(Path(scratch))
    results = {folder: {} for folder in folders}
    for folder in folders:
        for name, overrides in declarations(Path(folder)):
            try:
                results[folder][name] = load(Path(folder), overrides)
            except Exception as error:
                traceback.print_exc()
                results[folder][name] = {"faults": [f"vLLM raised {error!r}"]}
    Path(report).write_text(json.dumps(results, indent=1))


with tempfile.TemporaryDirectory() as scratch:
    main(sys.argv[1], sys.argv[2:], scratch)
