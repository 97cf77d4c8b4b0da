"""What a build needs of its cluster: GPUs and mpi-operator."""

import json

import pytest

from tests.stand_in import GPU_PRODUCT
from tests.support.cluster import message, ready

pytestmark = pytest.mark.cluster


@pytest.fixture
def serve_mpijobs(local_cluster):
    """An unserved CRD looks like a missing one, and its resources are kept."""

    def serve(served):
        patch = [{"op": "replace", "path": "/spec/versions/0/served", "value": served}]
        local_cluster.kubectl("patch", "crd/mpijobs.kubeflow.org", "--type=json", f"--patch={json.dumps(patch)}")

    yield serve
    serve(True)


@pytest.mark.usefixtures("four_fake_gpus")
def test_gpus_are_requested_found_to_be_fake_and_freed(builds, new_model):
    builds.apply_on_gpus("gpus", new_model(), {"product": GPU_PRODUCT, "perNode": 2}, parallelism={"tensor": 4})
    build = builds.finished("gpus")
    # Only a launcher that was scheduled, beside its worker, can find this out.
    assert ready(build) == ("False", "GPUMismatch"), message(build)
    assert build["status"]["resolved"]["gpus"] == 4
    builds.until_no_pod_is_active(build)

    [job] = builds.children(build, "mpijobs")
    for replicas in job["spec"]["mpiReplicaSpecs"].values():
        pod = replicas["template"]["spec"]
        assert replicas["replicas"] == 1
        assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
        assert pod["nodeSelector"] == {"nvidia.com/gpu.product": GPU_PRODUCT}
    [prepare] = [job for job in builds.children(build, "jobs") if job["metadata"]["name"].endswith("-prepare")]
    assert "nvidia.com/gpu" not in json.dumps(prepare["spec"]["template"]["spec"]["containers"][0]["resources"])


def test_a_build_says_how_to_install_mpi_operator_and_goes_on_once_it_is_there(builds, new_model, serve_mpijobs):
    model = new_model()
    serve_mpijobs(False)
    builds.apply("no-controller", model)
    waiting = builds.until("no-controller", lambda build: "Install mpi-operator" in message(build))
    assert ready(waiting) == ("Unknown", "Starting")
    serve_mpijobs(True)
    builds.built("no-controller")
