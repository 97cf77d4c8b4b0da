"""ModelOpt's exporter: the converter's peer in the benchmark and its oracle in the tests.

Run with `./dev exec-compat python`. Each argument is a JSON object: source, target, dtype, tensor and pipeline.
"""

import json
import sys

import torch
from modelopt.torch.export import export_tensorrt_llm_checkpoint
from transformers import AutoModelForCausalLM


def export(source: str, target: str, dtype: str, tensor: int, pipeline: int) -> None:
    export_tensorrt_llm_checkpoint(
        AutoModelForCausalLM.from_pretrained(source, dtype="auto"),
        # Without TensorRT-LLM installed it refuses "qwen". Qwen2's layers are Llama's with a QKV bias.
        decoder_type="llama",
        dtype=getattr(torch, dtype),
        export_dir=target,
        inference_tensor_parallel=tensor,
        inference_pipeline_parallel=pipeline,
    )


if __name__ == "__main__":
    with torch.inference_mode():
        for case in sys.argv[1:]:
            export(**json.loads(case))
