import json

from tests.support.children import built, condition, failed, pod_ended
from tests.support.world import World

TARGET = {"s3": {"uri": "s3://engines", "secretRef": {"name": "upload"}}}
ELSEWHERE = {"oci": {"repository": "registry.test/engines"}}


def stored(world):
    launcher = world.launch()
    launcher["status"] = pod_ended(built(world.run_id), world.now)
    world.job("MPIJob")["status"] = condition("Succeeded")
    return world.settle()


def found_in_the_cache(world):
    world.settle()
    world.add_pod("prepare", pod_ended(built(world.run_id, "CacheHit"), world.now))
    return world.settle()


def publish(world, outcome):
    report = built(world.run_id, outcome)
    world.add_pod(
        "publish", pod_ended(report.replace(artifact=report.artifact.replace(uri="s3://engines/0")), world.now)
    )
    return world.settle()


def test_a_build_is_ready_only_once_published_and_each_pod_sees_only_its_own_secret():
    world = World(publish=TARGET, model={"s3": {"uri": "s3://models", "secretRef": {"name": "download"}}})
    assert stored(world) == "Publishing"
    assert world.status.artifact.uri.startswith("pvc://")
    assert publish(world, "Built") == "Built"
    assert world.status.artifact.uri == "s3://engines/0"
    specs = [json.dumps(child["spec"]) for child in world.children if child["kind"] != "Pod"]
    seen = [[name for name in ("download", "upload") if f'"secretName": "{name}"' in spec] for spec in specs]
    assert seen == [["download"], [], ["upload"]]
    assert not world.reconcile()


def test_a_failed_publish_is_retried_without_a_second_mpijob():
    world = World(publish=TARGET)
    stored(world)
    report = failed(world.run_id, "PublishFailed", "connection reset")
    world.add_pod("publish", pod_ended(report.replace(failure=report.failure.replace(retryable=True)), world.now))
    world.back_off()
    assert found_in_the_cache(world) == "Publishing"
    assert publish(world, "CacheHit") == "CacheHit"
    assert not world.of_kind("MPIJob")


def test_a_new_target_spares_a_running_build_and_publishes_a_finished_one_again():
    world = World()
    launcher = world.launch()
    world.edit(publish=TARGET)
    launcher["status"] = pod_ended(built(world.run_id), world.now)
    world.job("MPIJob")["status"] = condition("Succeeded")
    assert (world.settle(), len(world.status.attempts)) == ("Publishing", 1)
    assert publish(world, "Built") == "Built"
    world.edit(publish=ELSEWHERE)
    assert found_in_the_cache(world) == "Publishing"
    world.edit(publish=TARGET)
    assert (world.settle(), len(world.status.attempts)) == ("Preparing", 3)
