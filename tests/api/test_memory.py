import pytest

from enginebuild_api.hardware.gpus import GIB
from enginebuild_api.planning.memory import estimate_memory, written_bytes
from tests.support.preflight import config_of, facts_of, spec_of

FP8 = {"output": "PyTorchCheckpoint", "quantization": {"format": "fp8"}}


def estimate(model, **fields):
    return estimate_memory(spec_of(**FP8 | fields), facts_of(model).shape)


def test_the_ranks_of_a_pytorch_checkpoint_share_its_weights():
    one, eight = (estimate("Llama-3.1-70B", parallelism={"tensor": ranks}) for ranks in (1, 8))
    assert eight.weights_bytes == pytest.approx(one.weights_bytes / 8, rel=0.01)
    assert eight.disk_bytes == one.disk_bytes


@pytest.mark.parametrize("model", ["Llama-3.1-70B", "Qwen3-235B-A22B", "DeepSeek-V3"])
def test_memory_does_not_grow_with_the_layers(model):
    few, many = (estimate(config_of(model, num_hidden_layers=layers)) for layers in (8, 80))
    assert (few.gpu_bytes, few.host_bytes) == (many.gpu_bytes, many.host_bytes)
    assert many.disk_bytes > 5 * few.disk_bytes


def test_calibration_tokens_beyond_a_quarter_of_the_gpu_wait_on_the_host():
    usual, more, most = (
        estimate("Llama-3.1-8B", quantization={"format": "fp8", "calibration": {"samples": samples}})
        for samples in (512, 4096, 8192)
    )
    assert usual.gpu_bytes < more.gpu_bytes == most.gpu_bytes
    assert most.host_bytes - more.host_bytes == 4096 * 512 * 3 * 4096 * 2


@pytest.mark.parametrize(("name", "measured"), [("fp8", 10.2), ("int4_awq", 7.4)])
def test_a_resident_shard_s_estimate_is_above_the_peak_measured_on_an_h100(name, measured):
    assert (
        estimate("Llama-3.1-8B", output="TensorRTCheckpoint", quantization={"format": name}).gpu_bytes > measured * GIB
    )


def test_an_engines_checkpoint_is_as_large_as_one_that_is_the_artifact():
    shape, int4 = facts_of("Llama-3.1-8B").shape, {"quantization": {"format": "int4_awq"}}
    checkpoint, engine = written_bytes(spec_of(output="TensorRTEngine", **int4), shape)
    assert checkpoint == written_bytes(spec_of(output="TensorRTCheckpoint", **int4), shape)[0] > engine
