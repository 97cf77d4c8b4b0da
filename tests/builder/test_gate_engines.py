"""Quantized engines, as the stand-in models them."""

from pathlib import Path

import pytest

from enginebuild_api.resources.spec import Output
from enginebuild_api.resources.spec.hardware import Gpu
from tests.stand_in import GPU_PRODUCT
from tests.support.gate import QUICK, failures, times
from tests.support.models import write_model
from tests.support.quantize import quantize_here
from tests.support.tasks import prepare_in, validate_engines
from tests.support.validation import checks_of

SCALE = "transformer.layers.1.mlp.proj.activation_scaling_factor"
# The format, the KV cache's, and the stand-in's fault.
CASES = {
    "good": ("fp8", "fp8", ""),
    "wrong scale": ("fp8", "none", ""),
    "garbage": ("fp8", "fp8", "garbage"),
    "empty": ("int8_sq", "none", "empty"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("engines"), {}
    write_model(root / "model", hidden_size=128, intermediate_size=128, num_attention_heads=4, num_hidden_layers=2)
    for name, (weights, kv_cache, fault) in CASES.items():
        report, job = prepare_in(
            root,
            output="TensorRTEngine",
            gpu={"product": GPU_PRODUCT},
            quantization={"format": weights, "kvCache": kv_cache, "calibration": {"samples": 4, "maxLength": 64}},
            limits={"maxBatchSize": 4, "maxInputLen": 60, "maxSeqLen": 80},
            validation=QUICK,
        )
        assert job, report.failure
        on_cpu = job.spec.replace(output=Output.TENSORRT_CHECKPOINT, gpu=Gpu())
        quantize_here(job.replace(request=job.request.replace(spec=on_cpu), artifact_dir=job.checkpoint_dir))
        cases[name] = job.replace(artifact_dir=str(root / name)), fault
    times(SCALE, 3)(Path(cases["wrong scale"][0].checkpoint_dir))
    return {name: checks_of(result) for name, (result, _) in validate_engines(cases, root).items()}


def test_the_weights_and_scales_are_those_of_the_engines_checkpoint(results):
    assert not failures(results["good"])
    assert all(results["good"][name].message.endswith("in the engine's checkpoint") for name in ("weights", "scales"))
    assert SCALE in failures(results["wrong scale"])["scales"]


# Each of these is named for a fault that users have reported of real engines. Its checkpoint is sound.


def test_garbage_fp8_paged(results):
    assert "greedy-text" in failures(results["garbage"])
    assert results["garbage"]["weights"].result == results["garbage"]["scales"].result == "Passed"


def test_empty_smoothquant(results):
    assert "got 0 of 6 tokens" in failures(results["empty"])["greedy-text"]
