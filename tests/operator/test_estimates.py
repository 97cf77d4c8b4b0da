"""What passes between the chart, preflight and the pods."""

import pytest

from enginebuild_api.hardware.gpus import GIB
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.results import MemoryEstimate
from enginebuild_operator.manifests import planned_manifests, planned_request
from enginebuild_operator.settings import Settings
from tests.support.children import build_document

ESTIMATES = MemoryEstimate(weights_bytes=1, host_bytes=3 * GIB, shared_memory_bytes=1, disk_bytes=1)


@pytest.mark.parametrize(
    ("chosen", "request_"),
    [({}, "3072Mi"), ({"requests": {"memory": "9Gi"}}, "9Gi"), ({"limits": {"memory": "1Gi"}}, None)],
)
def test_the_estimate_is_the_default_request(chosen, request_):
    settings = Settings.model_validate({"builder": {"resources": {"cpu": chosen}}})
    build = parse_build(build_document(output="TensorRTCheckpoint", parallelism={"tensor": 2}, gpu={"perNode": 1}))
    replicas = planned_manifests(build, settings, ESTIMATES)[1]["spec"]["mpiReplicaSpecs"]
    resources = [replica["template"]["spec"]["containers"][0]["resources"] for replica in replicas.values()]
    assert [each.get("requests", {}).get("memory") for each in resources] == [request_] * 2


def test_a_profile_reaches_prepare():
    settings = Settings.model_validate({"gpu": {"profiles": {"pool": {"computeCapability": "8.6", "memoryGiB": 12}}}})
    gpu = planned_request(parse_build(build_document(gpu={"product": "pool"})), settings).profiled_gpu
    assert (gpu.product, gpu.sm, gpu.memory_bytes) == ("pool", 86, 12 * GIB)
