import pytest

from tests.support.cluster import message, ready

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("output", ["PyTorchCheckpoint", pytest.param("TensorRTCheckpoint", marks=pytest.mark.full)])
def test_two_pods_share_the_calibration_of_a_mixture_of_experts(builds, new_model, output):
    quantization = {"format": "fp8", "kvCache": "fp8", "calibration": {"samples": 8, "maxLength": 64}}
    two_pods = {"parallelism": {"tensor": 2}, "gpu": {"perNode": 1}}
    model = new_model(family="mixtral", num_hidden_layers=2)
    builds.apply("fp8", model, output=output, quantization=quantization, validation={}, **two_pods)
    build = builds.finished("fp8")
    assert ready(build) == ("True", "Built"), message(build)
    passed = {check["name"] for check in build["status"]["validation"]["checks"] if check["result"] == "Passed"}
    assert {"scales", "routing"} <= passed
