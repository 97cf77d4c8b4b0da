"""The real Kueue, which takes minutes to compile the first time."""

import secrets
import time

import pytest

from enginebuild_builder.system.mpirun import PEER_TIMEOUT_SECONDS
from hack.cluster.kueue import API_VERSION, kueue
from hack.cluster.shell import wait_for
from hack.cluster.volumes import volumes
from tests.support.cluster import TIMEOUT, Builds, endings, message, on_volume, ready
from tests.support.models import write_model
from tests.support.placement import ROLE, TOLERATES_GPUS, apart, launcher_first

pytestmark = [pytest.mark.cluster, pytest.mark.full, pytest.mark.usefixtures("late_since")]


def queues(namespace):
    """In each, room for one gang of two pods, and half of another."""
    quotas = [{"name": "cpu", "nominalQuota": "600m"}, {"name": "memory", "nominalQuota": "100Gi"}]
    group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": "any", "resources": quotas}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}}
    yield {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 10}
    for name in ("builds", "other"):
        local = {"metadata": {"name": name, "namespace": namespace}, "spec": {"clusterQueue": name}}
        yield {"apiVersion": API_VERSION, "kind": "ClusterQueue", "metadata": {"name": name}, "spec": spec}
        yield {"apiVersion": API_VERSION, "kind": "LocalQueue", **local}


@pytest.fixture(scope="module")
def queued(local_cluster, tmp_path_factory):
    namespace = f"enginebuild-kueue-{secrets.token_hex(3)}"
    local_cluster.create_namespace(namespace)
    with volumes(local_cluster, namespace) as files:
        files.upload(write_model(tmp_path_factory.mktemp("model")), "model")
    try:
        with kueue(local_cluster, namespace):
            local_cluster.apply(*queues(namespace))
            yield Builds(local_cluster, namespace)
    finally:
        local_cluster.delete_namespace(namespace)


def apply(builds, name, validation=None, **run):
    gang = {"parallelism": {"pipeline": 2}, "gpu": {"perNode": 1}, "validation": validation or {"skip": True}}
    builds.apply(name, on_volume("model"), cache={"rebuild": name}, run={"queueName": "builds", **run}, **gang)


@pytest.fixture(scope="module")
def late_since(queued, local_cluster, gpu_node):
    """When the launcher of a build began to run whose worker has no node. It waits while the other test runs."""
    local_cluster.remove_node(gpu_node)
    affinity = apart("late") | launcher_first("late")
    apply(queued, "late", queueName="other", affinity=affinity, tolerations=[TOLERATES_GPUS])
    running = ("get", "pods", f"--selector={ROLE}=launcher", "--field-selector=status.phase=Running", "--output=name")
    wait_for("the launcher", lambda: queued.kubectl(*running), TIMEOUT)
    return time.monotonic()


def hold(cluster, policy):
    cluster.kubectl("patch", "clusterqueue/builds", "--type=merge", f'--patch={{"spec":{{"stopPolicy":"{policy}"}}}}')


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


def test_a_launcher_waits_minutes_for_a_worker_whose_node_is_yet_to_join(queued, local_cluster, gpu_node, late_since):
    time.sleep(max(0, late_since + PEER_TIMEOUT_SECONDS + 15 - time.monotonic()))
    waiting = queued.until("late", lambda build: "worker-0 is not scheduled" in message(build))
    assert ready(waiting) == ("Unknown", "Starting")
    local_cluster.add_node(gpu_node)
    assert endings(queued.built("late")) == ["Built"]
