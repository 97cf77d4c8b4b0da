"""Quantizes inside the caller's process, and does the same with ModelOpt alone.

As a program, in either environment, it does both for each JSON argument: source, folder and spec.
"""

import json
import sys
from pathlib import Path

import torch
from modelopt.torch.export import export_hf_checkpoint, export_tensorrt_llm_checkpoint
from mpi4py import MPI
from safetensors.torch import load_file

from benchmarks.convert_stage import write_job
from benchmarks.modelopt_quantize import quantized_model
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import CALIBRATION_DATA, MODEL, Output
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.data.rows import ROWS
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize.start import quantize
from enginebuild_builder.system.files import files_under


def quantization_job(source, folder, dtype="bfloat16", rows=None, **spec):
    """With four rows of 48 tokens, unless the spec says otherwise."""
    quantization = {"calibration": {"samples": 4, "maxLength": 48}} | spec.pop("quantization")
    job = write_job(Path(source), Path(folder), dtype, quantization=quantization, **spec)
    Path(folder, "rows.json").write_bytes(
        ROWS.dump_json(rows or default_rows()[: quantization["calibration"]["samples"]])
    )
    inputs = {
        MODEL: Fetched(folder=str(source), files=files_under(Path(source))),
        CALIBRATION_DATA: Fetched(folder=str(folder), files=["rows.json"]),
    }
    return job.replace(inputs=inputs)


def read_tensors(folder):
    """By file and name."""
    return {(path.name, name): each for path in folder.glob("*.safetensors") for name, each in load_file(path).items()}


def quantize_here(job):
    """One process writes every shard."""
    quantize(job, Group(MPI.COMM_SELF), lambda *_: None)
    return Path(job.checkpoint_dir)


@torch.no_grad()
def export_with_modelopt(job, target):
    # AWQ rounds its means once for each batch, and these few rows are one.
    model, sizes = quantized_model(job, "cpu"), job.spec.parallelism
    if job.spec.output is Output.PYTORCH_CHECKPOINT:
        export_hf_checkpoint(model, export_dir=target)
    else:
        export_tensorrt_llm_checkpoint(model, "llama", model.dtype, target, sizes.tensor, sizes.pipeline)


if __name__ == "__main__":
    for case in map(json.loads, sys.argv[1:]):
        job = quantization_job(case["source"], case["folder"], **case["spec"])
        quantize_here(job)
        export_with_modelopt(job, Path(case["folder"], "modelopt"))
