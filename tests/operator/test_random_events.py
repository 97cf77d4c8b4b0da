"""Random edits, pod events, stale caches and kills between writes. World checks its invariants at every reconcile."""

import copy

from hypothesis import event, given, settings
from hypothesis import strategies as st

from enginebuild_api.resources.conditions import SUCCEEDED, WORKING
from enginebuild_operator.children import read_child
from tests.support.children import (
    TWO_PODS,
    failed,
    pod_ended,
    pod_evicted,
)
from tests.support.world import World, advance


def strike(world, status):
    for pod in [pod for pod in world.of_kind("Pod") if pod["status"]["phase"] == "Running"][-1:]:
        pod["status"] = status


def delete_newest_job(world):
    for job in [child for child in world.children if child["kind"] != "Pod"][-1:]:
        world.remove(job)


HARMLESS = [advance] * 6 + [
    lambda world: world.wait(20),
    lambda world: world.edit(run={"startTimeoutSeconds": 5000 + world.document["metadata"]["generation"]}),
]
HARMFUL = [
    lambda world: world.edit(limits={"maxBatchSize": world.document["metadata"]["generation"]}),
    lambda world: world.edit(suspend=not world.document["spec"].get("suspend")),
    lambda world: world.wait(10_000),
    lambda world: strike(world, pod_evicted()),
    lambda world: strike(world, pod_ended("", world.now, exit_code=0)),
    lambda world: strike(world, pod_ended(failed(world.run_id if world.status.attempts else ""), world.now)),
    delete_newest_job,
    lambda world: world.retry(world.now.isoformat()),
    lambda world: strike(
        world, pod_ended(failed(world.run_id if world.status.attempts else "", "CommunicationFailed"), world.now)
    ),
]


def histories(events):
    """Each step is an event, how far the cache of jobs and that of pods lag, and the writes before a kill."""
    lag = st.sampled_from([0, 0, 1, 3, 100])
    return st.lists(st.tuples(st.sampled_from(events), lag, lag, st.sampled_from([9, 9, 9, 0, 1, 2])), min_size=15)


def play(history):
    world, snapshots = World(**TWO_PODS), []
    for happen, job_lag, pod_lag, writes in history:
        happen(world)
        snapshots.insert(0, copy.deepcopy(world.children))
        jobs, pods = (snapshots[min(lag, len(snapshots) - 1)] for lag in (job_lag, pod_lag))
        cached = [job for job in jobs if job["kind"] != "Pod"] + [pod for pod in pods if pod["kind"] == "Pod"]
        world.reconcile(cached, writes)
    return world


@settings(max_examples=50)
@given(histories(HARMLESS))
def test_stale_caches_and_kills_never_fail_or_repeat_a_build(history):
    world = play(history)
    for _ in range(8):
        advance(world)
        world.settle()
    assert world.ready.reason == "Built"
    assert world.created == [f"{world.run_id}-prepare", world.run_id]
    assert world.job("MPIJob")


@settings(max_examples=100)
@given(histories(HARMLESS * 3 + HARMFUL))
def test_whatever_happens_a_build_comes_to_rest_holding_nothing(history):
    world = play(history)
    for _ in range(20):
        world.settle()
        advance(world)
        world.wait(61)
    reason = world.settle()
    event(reason)
    assert reason not in WORKING
    assert not any(read_child("Pod", pod).active for pod in world.of_kind("Pod"))
    assert len(world.of_kind("MPIJob")) <= 1
    if reason in SUCCEEDED:
        assert world.run_id in world.created
    world.wait(86400)
    assert (world.settle(), world.children, world.plan.requeue_after) == (reason, [], None)
