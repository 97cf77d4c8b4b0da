import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.protocol.request import REQUEST_ENV, BuildRequest, hub_token_file
from enginebuild_api.resources.build import Metadata, parse_build
from enginebuild_operator import naming
from enginebuild_operator.manifests import planned_manifests, planned_request
from enginebuild_operator.settings import Settings
from tests.support.children import build_document, pod_from

SETTINGS = Settings.model_validate(
    {
        "builder": {"cpuImage": "cpu", "gpuImage": "gpu"},
        "workspace": {"claimName": "work"},
        "gpu": {
            "product": "H100",
            "profiles": {
                "mig": {
                    "nodeSelector": {"pool": "mig"},
                    "tolerations": [{"key": "spot"}],
                    "resourceName": "nvidia.com/mig-3g.40gb",
                    "perNode": 2,
                }
            },
        },
        "huggingFace": {"endpoint": "https://mirror.test"},
        "proxy": {"httpsProxy": "http://proxy.test"},
        "extraCa": {"configMapName": "our-ca"},
    }
)


def plan(settings=SETTINGS, **spec):
    return planned_manifests(parse_build(build_document(**spec)), settings)


def variables(pod):
    return {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("tensor", "gpu", "workers", "resource", "per_pod", "selector"),
    [
        (1, {}, 0, "nvidia.com/gpu", 1, {"nvidia.com/gpu.product": "H100"}),
        (8, {"product": "L4"}, 0, "nvidia.com/gpu", 8, {"nvidia.com/gpu.product": "L4"}),
        (16, {}, 1, "nvidia.com/gpu", 8, {"nvidia.com/gpu.product": "H100"}),
        (6, {"perNode": 4}, 1, "nvidia.com/gpu", 3, {"nvidia.com/gpu.product": "H100"}),
        (8, {"product": "mig"}, 3, "nvidia.com/mig-3g.40gb", 2, {"pool": "mig"}),
        (8, {"product": "mig", "perNode": 4}, 1, "nvidia.com/mig-3g.40gb", 4, {"pool": "mig"}),
    ],
)
def test_each_rank_gets_one_gpu(tensor, gpu, workers, resource, per_pod, selector):
    prepare, job = plan(output="TensorRTEngine", parallelism={"tensor": tensor}, gpu=gpu)
    replicas = job["spec"]["mpiReplicaSpecs"]
    assert replicas.get("Worker", {"replicas": 0})["replicas"] == workers
    assert (job["spec"]["slotsPerWorker"], job["spec"]["runLauncherAsWorker"]) == (per_pod, True)
    for replica in replicas.values():
        pod = replica["template"]["spec"]
        assert pod["containers"][0]["resources"]["limits"] == {resource: str(per_pod)}
        assert (pod["nodeSelector"], pod["containers"][0]["image"]) == (selector, "gpu")
        assert ({"key": "spot"} in pod["tolerations"]) == (gpu.get("product") == "mig")
    assert "nvidia.com" not in json.dumps(prepare)
    request = BuildRequest.model_validate_json(variables(pod_from(prepare, "prepare")["spec"])[REQUEST_ENV])
    assert (request.stage_image, request.spec.ranks_per_pod) == ("gpu", per_pod)


def test_a_checkpoint_does_not_take_the_default_gpu():
    _, job = plan(parallelism={"tensor": 16})
    assert "nvidia.com" not in json.dumps(job)
    assert list(job["spec"]["mpiReplicaSpecs"]) == ["Launcher"]
    assert planned_request(parse_build(build_document()), SETTINGS).stage_image is None


def test_only_prepare_gets_credentials_and_no_pod_gets_an_api_token():
    prepare, job = plan(
        model={"huggingFace": {"repo": "org/model", "tokenSecretRef": {"name": "hf", "key": ".k"}}},
        run={"imagePullSecrets": [{"name": "pull"}]},
        parallelism={"tensor": 2},
        gpu={"perNode": 1},
    )
    pod = pod_from(prepare, "prepare")["spec"]
    assert set(variables(pod)) == {REQUEST_ENV, "HF_ENDPOINT", "HTTPS_PROXY", "ENGINEBUILD_EXTRA_CA"}
    # An older runc quotes a variable that has a null byte, and the kubelet puts that in an Event.
    assert "valueFrom" not in json.dumps(pod)
    file, volumes = hub_token_file("spec.model"), {volume["name"]: volume for volume in pod["volumes"]}
    [mount] = [mount for mount in pod["containers"][0]["volumeMounts"] if mount["mountPath"] == str(file.parent)]
    assert volumes[mount["name"]]["secret"] == {"secretName": "hf", "items": [{"key": ".k", "path": file.name}]}
    assert {"pull-secret-0", "extra-ca"} < {volume["name"] for volume in pod["volumes"]}
    assert pod["automountServiceAccountToken"] is False
    for role in ("launcher", "worker"):
        pod = pod_from(job, role)["spec"]
        assert set(variables(pod)) <= {REQUEST_ENV, "NVIDIA_VISIBLE_DEVICES"}
        assert {volume["name"] for volume in pod["volumes"]} == {"workspace", "tmp", "shm"}
        assert pod["automountServiceAccountToken"] is False


@pytest.mark.parametrize(("claim", "claims"), [("models", ["work", "models"]), ("work", ["work"])])
def test_sources_are_read_only_and_a_claim_is_one_volume(claim, claims):
    _, job = plan(model={"volume": {"claimName": claim, "path": "$(HOME) x"}})
    pod = pod_from(job, "launcher")["spec"]
    assert [v["persistentVolumeClaim"]["claimName"] for v in pod["volumes"] if "persistentVolumeClaim" in v] == claims
    assert "$" not in variables(pod)[REQUEST_ENV]
    request = BuildRequest.model_validate_json(variables(pod)[REQUEST_ENV])
    read_only = {mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"] if mount["readOnly"]}
    assert read_only == {request.volumes[claim], "/workspace/sources"}


def test_a_plan_needs_no_cluster_and_no_defaults():
    manifests = plan(Settings(), output="TensorRTEngine")
    assert [manifest["kind"] for manifest in manifests] == ["Job", "MPIJob"]
    assert all(set(manifest["metadata"]) == {"name", "labels"} for manifest in manifests)


WORDS = st.text("ab1", min_size=1, max_size=30)
NAMES = st.builds(str.join, st.sampled_from([".", "-"]), st.lists(WORDS, min_size=1, max_size=8))


@given(NAMES, st.integers(1, 10**6))
def test_any_name_gives_children_that_kubernetes_and_mpi_operator_accept(name, attempt):
    metadata = Metadata(name=name, uid="one")
    run_id = naming.run_id(metadata, attempt)
    for child in (f"{run_id}-worker-1022", f"{run_id}-launcher", naming.job_name(run_id, naming.PREPARE)):
        assert re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", child)
    for value in naming.labels(metadata, attempt, naming.WORKER).values():
        assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", value)
    assert run_id != naming.run_id(metadata.replace(uid="two"), attempt)
