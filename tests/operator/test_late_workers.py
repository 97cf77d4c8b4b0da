"""An MPIJob that a queue has admitted gets its launcher at once, however late its workers are."""

import pytest

from enginebuild_api.protocol.request import BuildRequest
from tests.support.children import TWO_PODS, condition, pod_running
from tests.support.world import World

UNSCHEDULED = condition("PodScheduled", "False", reason="Unschedulable", message="Insufficient nvidia.com/gpu")


@pytest.fixture
def world():
    world = World(run={"queueName": "gpus", "startTimeoutSeconds": 900}, **TWO_PODS)
    assert world.prepare() == "Queued"
    world.job("MPIJob")["spec"]["runPolicy"]["suspend"] = False
    launcher = world.add_pod("launcher", pod_running())
    variables = {item["name"]: item["value"] for item in launcher["spec"]["containers"][0]["env"]}
    assert BuildRequest.from_env(variables).start_timeout_seconds == 900
    world.settle()
    return world


def test_the_status_says_why_a_worker_is_pending_and_the_build_goes_on(world):
    worker = world.add_pod("worker", UNSCHEDULED)
    world.wait(600)
    assert world.settle() == "Starting"
    assert "worker-0 is not scheduled: Unschedulable: Insufficient nvidia.com/gpu" in world.ready.message
    worker["status"] = pod_running()
    world.succeed(world.pods_of(world.job("MPIJob"))[0])
    assert (len(world.status.attempts), world.status.retries) == (1, None)


@pytest.mark.parametrize("created", [True, False])
def test_a_worker_that_never_starts_ends_at_the_start_timeout(world, created):
    if created:
        world.add_pod("worker", UNSCHEDULED)
    world.wait(900)
    assert (world.settle(), world.of_kind("MPIJob")) == ("StartTimeout", [])
    assert ("Insufficient" if created else "lacks a pod") in world.ready.message
