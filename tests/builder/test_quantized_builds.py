"""Whole quantized builds and PyTorchCheckpoints through `enginebuild run`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from enginebuild_api.protocol.job import Job
from tests.support.cli import artifact_folder, ready, run_build
from tests.support.models import read_weights, write_model
from tests.support.quantize import quantize_here, read_tensors

FORMATS = ("fp8", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq", "nvfp4")
SMOL = {"huggingFace": {"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}}
HF = "PyTorchCheckpoint"
# In four bits, a model of 135M weights loses more than the defaults allow.
FOUR_BIT_DIVERGENCE = {"int4_awq": 0.7, "w4a8_awq": 0.7, "nvfp4": 1.0, "int4_wo": 1.5}


def assert_validated(status):
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    assert status["artifact"]["validated"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_an_unquantized_pytorch_checkpoint_is_the_source_in_the_builds_type(tmp_path, dtype):
    model = write_model(tmp_path / "model", files=3, architectures=["GraniteForCausalLM"])
    (model / "modeling.py").write_text("# The model's own code.\n")
    source = {"volume": {"claimName": "models", "path": "model"}, "trustRemoteCode": True}
    status = run_build(tmp_path, model=source, output=HF, dtype=dtype, parallelism={"tensor": 2})
    folder, expected = artifact_folder(tmp_path, status), read_weights(model)
    assert {path.name for path in folder.iterdir()} == {"manifest.json", *(path.name for path in model.iterdir())}
    written = read_weights(folder)
    assert written.keys() == expected.keys()
    assert all(
        each.dtype == dtype and np.array_equal(each, expected[name].astype(dtype)) for name, each in written.items()
    )
    assert json.loads((folder / "config.json").read_text())["torch_dtype"] == dtype
    index = "model.safetensors.index.json"
    assert json.loads((folder / index).read_text()) == json.loads((model / index).read_text())


def test_ranks_that_share_the_batches_write_what_one_rank_does(tmp_path):
    write_model(tmp_path / "model", num_hidden_layers=2, hidden_size=128, intermediate_size=128, head_dim=16)
    quantization = {"format": "int4_awq", "kvCache": "int8", "calibration": {"samples": 5, "maxLength": 32}}
    status = run_build(tmp_path, quantization=quantization, parallelism={"tensor": 2})
    [path] = Path(tmp_path, "workspace", "runs").glob("*/job.json")
    job = Job.model_validate_json(path.read_bytes()).replace(artifact_dir=str(tmp_path / "alone"))
    shared, alone = read_tensors(artifact_folder(tmp_path, status)), read_tensors(quantize_here(job))
    assert shared.keys() == alone.keys()
    assert all(torch.equal(shared[key], alone[key]) for key in alone)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One workspace, so that the builds share the download and the source's results."""
    folder = tmp_path_factory.mktemp("formats")
    write_model(folder / "model", num_hidden_layers=2, intermediate_size=256)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in FORMATS if name != "int8_sq"])
def test_every_format_of_smollm2_as_a_pytorch_checkpoint(folder, name):
    quantization = {"format": name, "calibration": {"samples": 4, "maxLength": 64}}
    bounds = {}
    if divergence := FOUR_BIT_DIVERGENCE.get(name):
        bounds = {"maxKlDivergence": divergence, "maxPerplexityRatio": round(math.exp(divergence + 0.05), 2)}
    assert_validated(run_build(folder, model=SMOL, output=HF, quantization=quantization, validation=bounds))


@pytest.mark.full
@pytest.mark.parametrize(
    ("repo", "check"),
    [("ibm-granite/granite-3.1-1b-a400m-instruct", "routing"), ("HuggingFaceTB/SmolVLM-256M-Instruct", "image-kl")],
)
def test_a_real_mixture_of_experts_and_a_real_wrapper_are_ready_as_fp8_under_the_default_bounds(tmp_path, repo, check):
    quantization = {"format": "fp8", "calibration": {"samples": 4, "maxLength": 128}}
    status = run_build(
        tmp_path,
        model={"huggingFace": {"repo": repo}},
        output=HF,
        quantization=quantization,
        validation={"newTokens": 4},
    )
    assert_validated(status)
    assert (check, "Passed") in [(each["name"], each["result"]) for each in status["validation"]["checks"]]


@pytest.mark.full
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_as_rank_files_at_tp2_and_pp2(folder, name):
    cache = {"fp8": "fp8", "int8_sq": "int8"}.get(name, "none")
    quantization = {"format": name, "kvCache": cache, "calibration": {"samples": 8, "maxLength": 64}}
    # This tiny random model has a divergence of 0.29 with four-bit activations.
    bounds = {"maxKlDivergence": 0.35} if name == "nvfp4" else {}
    assert_validated(
        run_build(folder, quantization=quantization, parallelism={"tensor": 2, "pipeline": 2}, validation=bounds)
    )
