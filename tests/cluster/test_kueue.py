"""The real Kueue, which takes minutes to compile the first time."""

import secrets

import pytest

from hack.cluster.kueue import API_VERSION, kueue
from hack.cluster.volumes import volumes
from tests.support.cluster import Builds, endings, message, on_volume, ready
from tests.support.models import write_model

pytestmark = [pytest.mark.cluster, pytest.mark.full]


def queues(namespace):
    """Room for one gang of two pods, and half of another."""
    quotas = [{"name": "cpu", "nominalQuota": "600m"}, {"name": "memory", "nominalQuota": "100Gi"}]
    group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": "any", "resources": quotas}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}}
    local = {"metadata": {"name": "builds", "namespace": namespace}, "spec": {"clusterQueue": "small"}}
    return [
        {"apiVersion": API_VERSION, "kind": "ClusterQueue", "metadata": {"name": "small"}, "spec": spec},
        {"apiVersion": API_VERSION, "kind": "LocalQueue", **local},
        {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 10},
    ]


@pytest.fixture
def queued(local_cluster, tmp_path):
    namespace = f"enginebuild-kueue-{secrets.token_hex(3)}"
    local_cluster.create_namespace(namespace)
    with volumes(local_cluster, namespace) as files:
        files.upload(write_model(tmp_path), "model")
    try:
        with kueue(local_cluster, namespace):
            local_cluster.apply(*queues(namespace))
            yield Builds(local_cluster, namespace)
    finally:
        local_cluster.delete_namespace(namespace)


def apply(builds, name, validation=None, **run):
    gang = {"parallelism": {"pipeline": 2}, "gpu": {"perNode": 1}, "validation": validation or {"skip": True}}
    builds.apply(name, on_volume("model"), cache={"rebuild": name}, run={"queueName": "builds", **run}, **gang)


def hold(cluster, policy):
    cluster.kubectl("patch", "clusterqueue/small", "--type=merge", f'--patch={{"spec":{{"stopPolicy":"{policy}"}}}}')


def test_two_gangs_under_a_quota_for_one_run_in_turn_and_a_preempted_one_resumes(queued, local_cluster):
    hold(local_cluster, "Hold")
    for name in ("one", "two"):
        apply(queued, name)
    for name in ("one", "two"):
        waiting = queued.until(name, lambda build: "is inactive" in message(build))
        assert ready(waiting) == ("Unknown", "Queued")
        assert {pod["metadata"]["labels"]["enginebuild.dev/role"] for pod in queued.children(waiting, "pods")} == {
            "prepare"
        }
    hold(local_cluster, "None")
    done = [queued.built(name) for name in ("one", "two")]
    assert [endings(build) for build in done] == [["Built"], ["Built"]]
    jobs = [queued.children(build, "mpijobs")[0]["status"] for build in done]
    first, second = sorted((job["startTime"], job["completionTime"]) for job in jobs)
    assert first[1] <= second[0]

    apply(queued, "patient", validation={"skip": False})
    queued.until("patient", lambda build: ready(build)[1] in ("Converting", "Validating"))
    apply(queued, "urgent", labels={"kueue.x-k8s.io/priority-class": "urgent"})
    assert endings(queued.built("urgent")) == ["Built"]
    patient = queued.built("patient")
    assert endings(patient) == ["Interrupted", "Built"]
    assert "preempted" in patient["status"]["attempts"][0]["message"]
