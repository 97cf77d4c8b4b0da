"""What a later attempt is told of the image of the one before."""

import pytest

from enginebuild_api.protocol.request import REQUEST_ENV, BuildRequest
from tests.support.children import RESOLVED_IMAGE, built, condition, failed, pod_ended, pod_evicted, pod_running
from tests.support.world import World

TAG = "registry.test/builder:1"


def last_request(world):
    [container] = world.job("Job")["spec"]["template"]["spec"]["containers"]
    return BuildRequest.model_validate_json(next(v["value"] for v in container["env"] if v["name"] == REQUEST_ENV))


def on_image(status, digit):
    status["containerStatuses"][0]["imageID"] = f"registry.test/builder@sha256:{digit * 64}"
    return status


def launch_by_tag(world, status=None):
    """As prepare answers when it cannot ask the registry."""
    world.settle()
    request = last_request(world)
    world.prepare(image=TAG, image_scope=request.image_scope or request.run_id)
    launcher = world.add_pod("launcher", status or on_image(pod_running(), "a"))
    world.settle()
    return launcher


def succeed_by_tag(world, digit="a"):
    launch_by_tag(world, on_image(pod_ended(built(world.run_id), world.now), digit))
    world.job("MPIJob")["status"] = condition("Succeeded")
    assert world.settle() == "Built"


def evict(world, launcher):
    launcher["status"] = pod_evicted()
    assert world.back_off() == "Preparing"


def test_a_retry_keeps_the_digest_even_past_an_attempt_that_resolved_nothing():
    world = World(run={"image": TAG})
    evict(world, world.launch(tensorrt_llm_version="1.2.1"))
    evict(world, world.add_pod("prepare"))
    request = last_request(world)
    assert (request.resolved_image, request.resolved_version, request.image_scope) == (RESOLVED_IMAGE, "1.2.1", None)


def test_retries_by_tag_resume_the_first_run():
    world = World(run={"image": TAG})
    launcher, first = launch_by_tag(world), world.run_id
    evict(world, launcher)
    assert (last_request(world).resolved_image, last_request(world).image_scope) == (TAG, first)

    launch_by_tag(world)["status"] = on_image(pod_ended(failed(world.run_id, "GPUOutOfMemory"), world.now), "a")
    assert world.settle() == "GPUOutOfMemory"
    world.retry("by hand")
    world.settle()
    assert (last_request(world).resolved_image, last_request(world).image_scope) == (None, first)
    succeed_by_tag(world)
    assert len(world.status.attempts) == 3


@pytest.mark.parametrize("seen", ["running", "only once it has succeeded"])
def test_a_retry_whose_node_has_another_image_starts_over(seen):
    world = World(run={"image": TAG})
    evict(world, launch_by_tag(world))
    launch_by_tag(
        world, on_image(pod_running() if seen == "running" else pod_ended(built(world.run_id), world.now), "b")
    )
    assert (world.ready.reason, world.status.attempts[1].reason) == ("Preparing", "Superseded")
    assert (world.of_kind("MPIJob"), world.status.artifact, last_request(world).image_scope) == ([], None, None)
    succeed_by_tag(world, "b")


def test_a_finished_artifact_is_not_offered_to_the_next_attempt():
    world = World(run={"image": TAG})
    world.settle()
    succeed_by_tag(world)
    world.edit(validation={"skip": True})
    assert (world.settle(), last_request(world).image_scope) == ("Preparing", None)
