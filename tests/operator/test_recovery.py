"""Retries, deadlines, the removal of finished jobs, and a kill between any two writes."""

import itertools

import pytest

from enginebuild_api.protocol.report import Failure
from enginebuild_api.protocol.request import REQUEST_ENV, BuildRequest
from enginebuild_api.resources.results import Progress
from enginebuild_operator import changes
from enginebuild_operator.children import Surroundings
from enginebuild_operator.settings import Settings
from tests.support.children import TWO_PODS, failed, pod_ended, pod_evicted
from tests.support.world import World, advance


def evict(world):
    world.launch()["status"] = pod_evicted()
    return world.settle()


def fail(world, reason, **details):
    launcher = world.launch()
    report = failed(world.run_id).replace(failure=Failure(reason=reason, message="It broke.", **details))
    launcher["status"] = pod_ended(report, world.now)
    return world.settle()


def counts(world):
    return world.status.retries.failures, world.status.retries.interruptions


def test_interruptions_back_off_and_are_counted_apart_until_they_run_out():
    world, pauses = World(run={"maxRetries": 0, "maxInterruptions": 7}), []
    while evict(world) == "RetryBackoff":
        pauses.append((world.status.attempts[-1].retry_at - world.now).total_seconds())
        assert world.plan.requeue_after == pauses[-1]
        world.wait(pauses[-1] - 1)
        assert not world.reconcile()
        assert world.back_off() == "Preparing"
    assert pauses == [10, 20, 40, 80, 160, 300, 300]
    assert (world.ready.reason, counts(world)) == ("RetriesExhausted", (0, 7))
    assert all(text in world.ready.message for text in ("maxInterruptions is 7", "Evicted"))
    assert not world.of_kind("MPIJob")


def test_a_failure_that_may_pass_is_retried_and_only_the_last_counts_as_an_ending():
    world = World()
    for _ in range(2):
        before = world.status
        assert fail(world, "CommunicationFailed", stage="validate") == "RetryBackoff"
        assert changes.endings(before, world.status) == []
        world.back_off()
    assert fail(world, "CommunicationFailed", stage="validate", rank=1) == "RetriesExhausted"
    assert (counts(world), world.status.diagnosis.rank) == ((2, 0), 1)
    assert "CommunicationFailed: It broke." in world.ready.message


@pytest.mark.parametrize(("reason", "run"), [("GPUOutOfMemory", {}), ("CommunicationFailed", {"maxRetries": 0})])
def test_a_failure_that_is_not_retried_keeps_its_reason(reason, run):
    world = World(run=run)
    assert fail(world, reason) == reason
    world.wait(3600)
    assert (world.settle(), len(world.status.attempts)) == (reason, 1)


def test_a_retry_builds_the_commit_and_image_that_the_first_attempt_did():
    world = World()
    evict(world)
    world.settings = Settings.model_validate({"builder": {"cpuImage": "new"}})
    world.back_off()
    [container] = world.add_pod("prepare")["spec"]["containers"]
    [request] = [item["value"] for item in container["env"] if item["name"] == REQUEST_ENV]
    assert BuildRequest.model_validate_json(request).spec.model.hugging_face.revision == "c0ffee"
    assert container["image"] != "new"


def test_each_new_value_of_the_annotation_retries_a_failure_once_and_nothing_else():
    world = World()
    world.retry("at creation")
    assert fail(world, "GPUOutOfMemory") == "GPUOutOfMemory"
    world.retry("1")
    assert evict(world) == "RetryBackoff"
    world.retry("2")
    assert (world.settle(), world.status.retries) == ("Preparing", None)
    world.succeed().retry("3")
    assert (world.settle(), len(world.status.attempts), world.status.last_handled_retry) == ("Built", 3, "3")


def test_suspend_ends_a_back_off():
    world = World()
    evict(world)
    world.edit(suspend=True)
    world.wait(3600)
    assert (world.settle(), len(world.status.attempts)) == ("Suspended", 1)


def test_the_deadline_spans_retries_but_not_their_pauses():
    world = World(run={"deadlineSeconds": 100}, gpu={"product": "L4"}, parallelism={"tensor": 2})
    launcher = world.launch()
    world.wait(60)
    launcher["status"] = pod_evicted()
    world.back_off()
    world.launch()
    world.wait(39)
    assert world.settle() == "Starting"
    world.wait(1)
    assert world.settle() == "DeadlineExceeded"
    assert "spec.run.deadlineSeconds" in world.ready.message
    assert [attempt.gpu_seconds for attempt in world.status.attempts] == [120, 80]
    assert not world.of_kind("MPIJob")


@pytest.mark.parametrize(
    ("run", "pauses", "reason"),
    [({}, [60, 1740], "StartTimeout"), ({"deadlineSeconds": 100}, [60, 40], "DeadlineExceeded")],
)
def test_a_job_that_waits_is_looked_at_only_when_a_time_is_up(run, pauses, reason):
    world = World(run=run)
    for pause in pauses:
        assert (world.settle(), world.plan.requeue_after) == ("Preparing", pause)
        world.wait(pause)
    assert world.settle() == reason


def test_a_silent_stage_is_stopped_but_not_for_a_log_that_cannot_be_read():
    world = World(run={"silenceTimeoutSeconds": 600})
    world.launch()
    world.wait(6000)
    assert world.settle() == "Starting"
    world.progress, world.last_output_at = Progress(stage="build"), world.now
    world.wait(599)
    assert world.settle() == "Building"
    world.wait(1)
    assert world.settle() == "DeadlineExceeded"
    assert "build stage logged nothing" in world.ready.message
    assert not world.of_kind("MPIJob")


def test_finished_jobs_go_after_their_time_and_the_result_stays():
    world = World(run={"ttlSecondsAfterFinished": 500}).succeed()
    status = world.status
    assert (world.plan.requeue_after, len(world.children)) == (500, 4)
    world.wait(500)
    world.settle()
    assert (world.children, world.status, world.plan.requeue_after) == ([], status, None)


def test_an_edit_that_lets_a_pod_be_scheduled_replaces_it_unless_it_runs():
    waiting, running = World(), World()
    waiting.prepare()
    running.launch()
    for world in (waiting, running):
        world.edit(run={"tolerations": [{"key": "spot"}]})
    assert (waiting.settle(), running.settle()) == ("Preparing", "Starting")


ONE_NODE = {"run": {"nodeSelector": {"kubernetes.io/hostname": "a"}}}


@pytest.mark.parametrize(
    ("spec", "modes", "field"),
    [
        (TWO_PODS, {"work": ["ReadWriteOnce"]}, "spec.workspace.claimName"),
        (TWO_PODS, {"work": ["ReadOnlyMany"]}, "spec.workspace.claimName"),
        (TWO_PODS, {"work": ["ReadWriteMany"], "models": ["ReadWriteOnce"]}, "spec.model.volume.claimName"),
        (TWO_PODS | ONE_NODE, {"work": ["ReadWriteOncePod"]}, "spec.workspace.claimName"),
        (TWO_PODS | ONE_NODE, {"work": ["ReadWriteOnce"]}, None),
        (TWO_PODS, {"work": ["ReadWriteMany"], "models": ["ReadOnlyMany"]}, None),
        ({}, {"work": ["ReadWriteOnce"]}, None),
    ],
)
def test_a_claim_that_cannot_span_the_pods_nodes_is_refused(spec, modes, field):
    world = World(model={"volume": {"claimName": "models"}}, **spec)
    world.surroundings = Surroundings(access_modes=modes)
    assert world.settle() == ("InvalidSpec" if field else "Preparing")
    assert not field or (world.ready.message.startswith(field) and not world.children)


def test_a_missing_node_shows_while_prepare_runs_and_waits_for_the_start_timeout():
    world = World(gpu={"product": "L4"})
    world.surroundings = Surroundings(unmatched_selector="nvidia.com/gpu.product=L4")
    assert world.settle() == "Preparing"
    assert "no node has L4" in world.ready.message
    assert world.prepare() == "Starting"
    world.wait(1800)
    assert world.settle() == "StartTimeout"
    assert "no node has L4" in world.ready.message


DISTURBANCES = {
    "none": (lambda world: None, ["Built"]),
    "eviction": (lambda world: world.of_kind("Pod")[-1].update(status=pod_evicted()), ["Interrupted", "Built"]),
    "deletion": (lambda world: world.remove(world.job("MPIJob")), ["Interrupted", "Built"]),
    "edit": (lambda world: world.edit(dtype="float16"), ["Superseded", "Built"]),
}


def play_with_a_kill(disturb, writes):
    """Kills the operator after that many writes. The cluster takes a step before the next one, with an empty cache."""
    world, killed, disturbed = World(**TWO_PODS, run={"ttlSecondsAfterFinished": 30}), False, False
    for _ in range(24):
        if not killed:
            world.reconcile(writes=writes - world.writes)
            killed = world.writes == writes
        else:
            world.reconcile(cached=[])
            world.settle()
        if not disturbed and world.of_kind("MPIJob") and world.pods_of(world.job("MPIJob")):
            disturb(world)
            disturbed = True
        else:
            advance(world)
        world.wait(5)
    return world, killed


@pytest.mark.parametrize(("disturb", "endings"), DISTURBANCES.values(), ids=DISTURBANCES)
def test_a_kill_between_any_two_writes_changes_nothing(disturb, endings):
    for writes in itertools.count(1):
        world, killed = play_with_a_kill(disturb, writes)
        assert [attempt.reason for attempt in world.status.attempts] == endings
        assert world.created == [a.run_id + suffix for a in world.status.attempts for suffix in ("-prepare", "")]
        assert (world.ready.reason, world.children) == ("Built", [])
        if not killed:
            break
    assert writes > 8
