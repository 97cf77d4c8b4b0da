import pytest

from tests.support.cluster import message, ready

pytestmark = pytest.mark.cluster


def test_two_pods_share_the_calibration_of_an_fp8_checkpoint(builds, new_model):
    quantization = {"format": "fp8", "kvCache": "fp8", "calibration": {"samples": 8, "maxLength": 64}}
    two_pods = {"parallelism": {"tensor": 2}, "gpu": {"perNode": 1}}
    builds.apply("fp8", new_model(), quantization=quantization, validation={}, **two_pods)
    build = builds.finished("fp8")
    assert ready(build) == ("True", "Built"), message(build)
    passed = {check["name"] for check in build["status"]["validation"]["checks"] if check["result"] == "Passed"}
    assert any("scale" in name.lower() for name in passed)
