import pytest

from enginebuild_api.resources.results import Progress, ValidationResult
from enginebuild_api.resources.status import ready_of
from enginebuild_operator import changes
from enginebuild_operator.children import Observed, Refusal, read_child
from enginebuild_operator.reconcile import MAX_ATTEMPTS_KEPT, reconcile_unreadable
from enginebuild_operator.settings import Settings
from enginebuild_operator.tracking import CONTROLLER_GRACE_SECONDS
from tests.support.children import (
    TWO_PODS,
    built,
    condition,
    failed,
    pod_ended,
    pod_evicted,
    pod_running,
    pod_waiting,
    prepared,
)
from tests.support.world import SETTINGS, World


def test_a_success_keeps_its_jobs_and_then_asks_for_nothing():
    world = World(run={"ttlSecondsAfterFinished": -1}).succeed()
    assert world.created == [f"{world.run_id}-prepare", world.run_id]
    assert (world.status.resolved.model, world.status.resolved.revision) == ("org/model", "c0ffee")
    world.wait(86400)
    assert not world.reconcile()
    assert not world.reconcile(cached=[])
    assert world.plan.requeue_after is None
    assert world.job("MPIJob")


def test_a_cache_hit_makes_no_mpijob():
    world = World()
    world.settle()
    world.add_pod("prepare", pod_ended(built(world.run_id, "CacheHit"), world.now))
    assert world.settle() == "CacheHit"
    assert not world.of_kind("MPIJob")


FAILED_CHECK = ValidationResult(result="Failed")
LAUNCHER_ENDINGS = {
    "its own failure": (lambda run: failed(run, "ValidationFailed", "logits"), {}, "ValidationFailed", "logits"),
    "no report": (lambda _: "", {"exit_code": 0}, "BuildFailed", "left no report"),
    "a crash": (lambda _: "Segmentation fault", {"exit_code": 139}, "BuildFailed", "Segmentation fault"),
    "half a report": (lambda run: built(run).encode()[:80], {"exit_code": 0}, "BuildFailed", "builder image"),
    "a later format": (lambda _: '{"version":2}', {"exit_code": 0}, "BuildFailed", "builder image"),
    "another run's report": (lambda _: built("other"), {}, "BuildFailed", "not this attempt's"),
    "success and a bad exit": (built, {"exit_code": 1}, "BuildFailed", "exited with 1"),
    "no artifact": (lambda run: built(run).replace(artifact=None), {}, "BuildFailed", "validated artifact"),
    "a failed check": (lambda run: built(run).replace(validation=FAILED_CHECK), {}, "BuildFailed", "validated"),
    "prepare's report": (prepared, {}, "BuildFailed", "reported Prepared"),
    "a failure that claims success": (lambda run: failed(run, "Built", "odd"), {}, "BuildFailed", "odd"),
    "killed for memory": (lambda _: "", {"exit_code": 137, "reason": "OOMKilled"}, "HostOutOfMemory", "resources"),
    "a rank killed": (lambda run: failed(run, "BuildFailed"), {"reason": "OOMKilled"}, "HostOutOfMemory", "perNode"),
}


@pytest.mark.parametrize(("report", "end", "reason", "text"), LAUNCHER_ENDINGS.values(), ids=LAUNCHER_ENDINGS)
def test_only_a_validated_artifact_is_a_success(report, end, reason, text):
    world = World()
    launcher = world.launch()
    launcher["status"] = pod_ended(report(world.run_id), world.now, **end)
    world.job("MPIJob")["status"] = condition("Succeeded")
    assert world.settle() == reason
    assert text in world.ready.message
    assert world.status.artifact is None
    assert world.job("MPIJob"), "it stays for its logs"


FAULTS = {
    "worker evicted": (lambda w, _, worker: worker.update(status=pod_evicted()), "RetryBackoff", "Evicted"),
    "launcher evicted": (lambda w, launcher, _: launcher.update(status=pod_evicted()), "RetryBackoff", "Evicted"),
    "node rebooted": (
        lambda w, launcher, _: launcher.update(status=pod_ended("", w.now, 137, "ContainerStatusUnknown")),
        "RetryBackoff",
        "Interrupted",
    ),
    "worker deleted": (lambda w, _, worker: worker["metadata"].update(deletionTimestamp=""), "RetryBackoff", "deleted"),
    "launcher gone": (lambda w, launcher, _: w.children.remove(launcher), "RetryBackoff", "removed"),
    "MPIJob deleted": (lambda w, *_: w.remove(w.job("MPIJob")), "RetryBackoff", "was deleted"),
    "MPIJob failed": (
        lambda w, *_: w.job("MPIJob").update(status=condition("Failed", reason="MPIJobEvicted")),
        "RetryBackoff",
        "MPIJobEvicted",
    ),
    "no sshd": (
        lambda w, _, worker: worker.update(status=pod_ended("sshd: not found", w.now)),
        "CommunicationFailed",
        "sshd: not found",
    ),
    "worker killed for memory": (
        lambda w, _, worker: worker.update(status=pod_ended("", w.now, reason="OOMKilled")),
        "HostOutOfMemory",
        "worker",
    ),
    "suspended": (lambda w, *_: w.edit(suspend=True), "Suspended", "spec.suspend"),
}


@pytest.mark.parametrize(("fault", "reason", "text"), FAULTS.values(), ids=FAULTS)
def test_a_fault_frees_the_gpus_at_once(fault, reason, text):
    world = World(**TWO_PODS)
    launcher, worker = world.launch(), world.add_pod("worker", pod_running())
    world.settle()
    fault(world, launcher, worker)
    assert world.settle() == reason
    assert text in world.ready.message
    assert not world.of_kind("MPIJob")
    assert world.created.count(world.run_id) == 1


def test_a_workers_removal_that_overtakes_the_launchers_success_is_no_failure():
    world = World(**TWO_PODS)
    launcher, worker = world.launch(), world.add_pod("worker", pod_running())
    worker["metadata"]["deletionTimestamp"] = ""
    world.job("MPIJob")["status"] = condition("Succeeded")
    cached = [dict(child) for child in world.children]
    launcher["status"] = pod_ended(built(world.run_id), world.now)
    world.reconcile(cached)
    assert world.ready.reason == "Built"


UNSCHEDULABLE = condition("PodScheduled", "False", reason="Unschedulable", message="Insufficient nvidia.com/gpu")


@pytest.mark.parametrize(
    ("job_status", "pod_status", "text"),
    [
        ({}, None, "kubectl apply --server-side"),
        (condition("Created"), None, "quota"),
        (condition("Created"), UNSCHEDULABLE, "Insufficient nvidia.com/gpu"),
        (condition("Created"), pod_waiting("ImagePullBackOff", "denied"), "cannot pull its image"),
        (condition("Created"), pod_waiting("CreateContainerConfigError", 'secret "hf" not found'), '"hf" not found'),
        (condition("Created"), pod_waiting("ContainerCreating", ""), "mounting"),
    ],
)
def test_what_keeps_a_job_from_starting_shows_and_then_times_out(job_status, pod_status, text):
    world = World(run={"startTimeoutSeconds": 300})
    world.prepare()
    world.job("MPIJob")["status"] = job_status
    if pod_status:
        world.add_pod("launcher", pod_status)
    world.wait(CONTROLLER_GRACE_SECONDS)
    assert world.settle() == "Starting"
    assert text in world.ready.message
    world.wait(299 - CONTROLLER_GRACE_SECONDS)
    assert (world.settle(), world.plan.requeue_after) == ("Starting", 1)
    world.wait(1)
    assert world.settle() == "StartTimeout"
    assert text in world.ready.message
    assert not world.of_kind("MPIJob")


@pytest.mark.parametrize(("kind_is_unknown", "reason"), [(True, "Starting"), (False, "StartTimeout")])
def test_only_the_wait_for_mpi_operator_has_no_start_timeout(kind_is_unknown, reason):
    world = World()
    world.settle()
    world.refusal = Refusal(world.run_id, "no", kind_is_unknown)
    world.prepare()
    world.wait(36000)
    assert world.settle() == reason


def test_a_running_job_does_not_time_out_and_keeps_its_progress_when_the_log_is_unreadable():
    world = World()
    world.launch()
    world.progress = progress = Progress(stage="build")
    world.wait(36000)
    assert world.settle() == "Building"
    world.progress = None
    assert not world.reconcile()
    assert world.status.progress == progress


def test_an_edit_of_the_artifact_supersedes_and_the_last_good_artifact_stays():
    world = World().succeed()
    artifact = world.status.artifact
    world.edit(dtype="float16")
    world.launch()
    before = world.status
    world.edit(dtype="float32")
    assert world.settle() == "Preparing"
    assert [attempt.reason for attempt in world.status.attempts] == ["Built", "Superseded", None]
    assert (world.status.artifact, world.status.validation, world.status.metrics) == (artifact, None, None)
    assert [child["metadata"]["name"] for child in world.children] == [f"{world.run_id}-prepare"]
    assert [event.reason for event in changes.events(before, world.status)] == ["Superseded", "Preparing"]
    assert changes.endings(before, world.status) == ["Superseded"]


@pytest.mark.parametrize("reach", [World.launch, World.succeed])
def test_other_edits_and_new_defaults_restart_nothing(reach):
    world = World()
    reach(world)
    reason = world.ready.reason
    world.settings = Settings.model_validate({"builder": {"cpuImage": "new"}})
    assert not world.reconcile()
    world.edit(run={"startTimeoutSeconds": 5})
    assert world.settle() == reason
    assert len(world.created) == 2


def test_the_mpijob_takes_the_defaults_that_its_attempt_began_with():
    old = {"workspace": {"claimName": "old"}, "gpu": {"product": "old"}, "builder": {"gpuImage": "old"}}
    world = World(Settings.model_validate(old), output="TensorRTEngine")
    world.settle()
    world.settings = Settings()
    world.add_pod("prepare", pod_ended(prepared(world.run_id).replace(resolved=None), world.now))
    world.settle()
    pod = world.add_pod("launcher")["spec"]
    assert pod["containers"][0]["image"] == pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "old"
    assert pod["nodeSelector"] == {"nvidia.com/gpu.product": "old"}


def test_an_edit_replaces_a_pod_that_cannot_pull_its_image():
    world = World()
    world.settle()
    world.add_pod("prepare", pod_waiting("ErrImagePull", "unauthorized"))
    world.settle()
    assert len(world.created) == 1
    world.edit(run={"imagePullSecrets": [{"name": "pull"}]})
    world.settle()
    assert world.add_pod("prepare")["spec"]["imagePullSecrets"] == [{"name": "pull"}]


def test_a_failure_stands_until_an_edit_and_the_history_is_bounded():
    world = World()
    for number in range(1, MAX_ATTEMPTS_KEPT + 3):
        world.edit(run={"startTimeoutSeconds": 100 + number})
        world.settle()
        world.add_pod("prepare", pod_ended(failed(world.run_id), world.now))
        world.wait(3600)
        assert world.settle() == "SourceNotFound"
        assert len(world.created) == world.status.attempts[-1].number == number
    assert len(world.status.attempts) == MAX_ATTEMPTS_KEPT


def test_suspend_holds_back_new_attempts_but_leaves_a_success_ready():
    world = World(suspend=True)
    assert (world.settle(), world.created) == ("Suspended", [])
    world.edit(suspend=False)
    world.succeed().edit(suspend=True)
    assert world.settle() == "Built"
    world.edit(dtype="float16")
    assert world.settle() == "Suspended"
    world.edit(dtype="auto", suspend=False)
    assert (world.settle(), len(world.created)) == ("Built", 2)


@pytest.mark.parametrize(
    ("settings", "field", "value"),
    [
        (Settings(), "spec.workspace.claimName", "value workspace.claimName"),
        (SETTINGS, "spec.gpu.product", "value gpu"),
    ],
)
def test_a_missing_default_names_the_field_and_the_chart_value(settings, field, value):
    world = World(settings, output="TensorRTEngine")
    before = world.status
    assert (world.settle(), world.created) == ("InvalidSpec", [])
    assert field in world.ready.message
    assert value in world.ready.message
    assert changes.endings(before, world.status) == ["InvalidSpec"]
    world.settings = Settings.model_validate({"workspace": {"claimName": "work"}, "gpu": {"product": "H100"}})
    assert world.settle() == "Preparing"


def test_an_unreadable_spec_stops_the_attempt_but_leaves_a_settled_build():
    def plan(world, generation):
        observed = Observed([read_child(child["kind"], child) for child in world.children])
        return reconcile_unreadable(world.status, generation, "spec.new: unknown field", observed, world.now)

    running, settled = World(), World().succeed()
    running.launch()
    assert ready_of(plan(running, 2).status.conditions).reason == "InvalidSpec"
    assert [job.kind for job in plan(running, 2).delete] == ["MPIJob"]
    assert (plan(settled, 1).status, plan(settled, 1).delete) == (settled.status, ())
