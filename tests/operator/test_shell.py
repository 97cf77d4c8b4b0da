"""The operator's process, with the chart's settings and RBAC, against a real API server."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from enginebuild_api.protocol.report import encode_progress
from enginebuild_api.protocol.request import REQUEST_ENV
from enginebuild_api.resources.results import Progress
from tests.support.children import (
    EVERY_RUN_FIELD,
    RESOLVED_IMAGE,
    TWO_PODS,
    build_document,
    built,
    condition,
    failed,
    pod_evicted,
    pod_from,
    pod_running,
    prepared,
)
from tests.support.nodeless import (
    MPIJOB_CRD,
    Namespace,
    Operator,
    eventually,
    install_mpijob_crd,
    stand_in_kubelet,
)

NUMBERS = itertools.count()
VALUES = [
    "workspace.claimName=work",
    "builder.retryBackoffSeconds=3600",
    "extraCa.configMapName=ca",
    "proxy.httpsProxy=http://a$(B)@proxy.test",
]


@pytest.fixture(scope="module")
def operator(server):
    operator = Operator(server, *(f"--set={value}" for value in VALUES))
    try:
        operator.start()
        yield operator
    finally:
        operator.kill()
    assert "Reconciling" not in operator.log.read_text(), "no reconcile failed"


@pytest.fixture(scope="module")
def logs(server):
    with stand_in_kubelet(server) as logs:
        yield logs


@pytest.fixture(scope="module")
def before_mpi_operator(server, operator, logs):
    """What the operator said before the cluster had the MPIJob resource. It has it from here on."""
    space = Namespace(server, "early")
    build = space.create(build_document())
    finish_prepare(space, build)
    waiting = space.wait_for(build, "Starting", "no MPIJob resource")
    install_mpijob_crd(server)
    return SimpleNamespace(space=space, build=waiting)


@pytest.fixture
def space(server, before_mpi_operator):
    return Namespace(server, f"test-{next(NUMBERS)}")


def run_id(space, build):
    return space.call("GET", build)["status"]["attempts"][-1]["runId"]


def finish_prepare(space, build, report=prepared):
    pod = space.start_pod(space.job("Job"), "prepare")
    space.end_pod(pod, report(run_id(space, build)))


def launch(space, **spec):
    build = space.create(build_document(**spec))
    finish_prepare(space, build)
    job = space.job("MPIJob")
    launcher = space.start_pod(job, "launcher")
    space.set_status(launcher, pod_running())
    if "Worker" in job["spec"]["mpiReplicaSpecs"]:
        space.set_status(space.start_pod(job, "worker"), pod_running())
    space.wait_for(build, "Starting", "running")
    return build, job, launcher


def succeed(space, build, job, launcher):
    space.end_pod(launcher, built(run_id(space, build)))
    space.wait_for(build, "Validating", "to finish")
    space.set_status(job, condition("Succeeded"))
    return space.wait_for(build, "Built")


def count(operator, metric, **labels):
    return sum(sample.value for sample in operator.samples(metric, **labels))


def test_the_chart_installs_without_warnings_and_says_what_is_missing(operator):
    assert "PodSecurity" not in operator.helm_output
    assert "no mpi-operator" in operator.helm_output
    assert operator.get("/healthz") == "ok\n"


def test_a_build_waits_for_mpi_operator_and_goes_on_when_it_arrives(before_mpi_operator):
    space, build = before_mpi_operator.space, before_mpi_operator.build
    assert "kubectl apply --server-side" in build["status"]["conditions"][0]["message"]
    job = space.job("MPIJob")
    # Only a watch on the new kind can tell the operator of this in time.
    eventually(lambda: space.call("GET", build)["status"]["attempts"][0]["job"]["state"] == "Created")
    space.set_status(job, condition("Failed", reason="DeadlineExceeded"))
    space.wait_for(build, "RetryBackoff", "DeadlineExceeded")


def test_a_build_from_apply_to_ready_to_deleted(space, operator, logs):
    before = count(operator, "enginebuild_builds_total", result="succeeded", reason="Built")
    build, job, launcher = launch(space, **TWO_PODS)
    assert pod_from(job, "worker")["spec"]["containers"][0]["image"] == RESOLVED_IMAGE

    progress = Progress(stage="convert", message="Writing shards", done=1, total=2, unit="ranks")
    logs[launcher["metadata"]["name"]] = "".join(
        f"{datetime.now(UTC).isoformat()} {line}\n" for line in ("noise", encode_progress(progress), "more")
    )
    assert space.wait_for(build, "Converting")["status"]["progress"] == progress.dump()

    ready = succeed(space, build, job, launcher)
    status, report = ready["status"], built(job["metadata"]["name"])
    assert status["artifact"] == report.artifact.dump()
    assert status["validation"] == report.validation.dump()
    assert status["metrics"] == report.metrics.dump()
    assert "progress" not in status
    assert not {"finalizers", "annotations"} & set(ready["metadata"])
    assert [kept["metadata"]["uid"] for kept in space.list("MPIJob")] == [job["metadata"]["uid"]]
    assert job["metadata"]["ownerReferences"][0]["uid"] == build["metadata"]["uid"]
    expected = ["BuildWarning", "Built", "Converting", "Preparing", "Starting", "Validating"]
    eventually(lambda: sorted(event["reason"] for event in space.list("Event")) == expected)
    assert count(operator, "enginebuild_builds_total", result="succeeded", reason="Built") == before + 1
    assert count(operator, "enginebuild_stage_duration_seconds_sum", stage="validate") >= 7.25
    assert count(operator, "enginebuild_build_state", namespace=space.name, state="succeeded") == 1

    space.call("DELETE", build)
    eventually(lambda: not operator.samples("enginebuild_build_state", namespace=space.name))


def test_a_failure_in_prepare_makes_no_mpijob_and_an_edit_starts_again(space, operator):
    model = {"huggingFace": {"repo": "org/model", "tokenSecretRef": {"name": "hf"}}}
    name = "3." + "very-long." * 24 + "name"
    build = space.create(build_document(name, model=model, run={"imagePullSecrets": [{"name": "pull"}]}))
    finish_prepare(space, build, failed)
    space.wait_for(build, "SourceNotFound", "no such repository")
    assert space.list("MPIJob") == []
    [state] = operator.samples("enginebuild_build_state", namespace=space.name)
    assert state.labels == {"namespace": space.name, "name": name, "state": "failed", "reason": "SourceNotFound"}
    eventually(lambda: [event["reason"] for event in space.list("Event") if event["type"] == "Warning"])

    space.edit(build, run={"startTimeoutSeconds": 100})
    space.job("Job", attempt=2)
    assert len(space.list("Job")) == 1


def test_an_edit_supersedes_and_suspend_stops(space):
    build, _, _ = launch(space)
    space.edit(build, dtype="float16")
    space.job("Job", attempt=2)
    assert space.list("MPIJob") == []
    space.edit(build, suspend=True)
    attempts = space.wait_for(build, "Suspended")["status"]["attempts"]
    assert [attempt["reason"] for attempt in attempts] == ["Superseded", "Suspended"]
    eventually(lambda: space.list("Job") == [])


def test_an_evicted_worker_ends_the_attempt_and_frees_the_rest(space):
    build, job, _ = launch(space, **TWO_PODS)
    space.set_status(pod_from(job, "worker"), pod_evicted())
    space.wait_for(build, "RetryBackoff", "Evicted")
    eventually(lambda: space.list("MPIJob") == [])


def test_a_log_that_was_just_rotated_is_not_silence_since_the_start(space, logs):
    build, _, launcher = launch(space, run={"silenceTimeoutSeconds": 600})
    name, now = launcher["metadata"]["name"], datetime.now(UTC)
    logs[name] = f"{now.isoformat()} {encode_progress(Progress(stage='convert'))}\n"
    status = space.wait_for(build, "Converting")["status"]
    logs[name] = ""
    status["attempts"][0]["job"]["runningAt"] = (now - timedelta(hours=3)).isoformat()
    status["progress"]["message"] = "Three hours on"
    space.set_status(build, status)
    space.wait_for(build, "Converting", "Three hours on")
    space.edit(build, run={"silenceTimeoutSeconds": 1})
    space.wait_for(build, "DeadlineExceeded", "logged nothing")


def test_a_deleted_mpijob_is_not_made_again(space):
    build, job, _ = launch(space)
    space.call("DELETE", job)
    space.wait_for(build, "RetryBackoff", "was deleted")
    assert space.list("MPIJob") == []


def test_a_refused_job_shows_in_status_and_is_made_once_allowed(space):
    hard = {"count/jobs.batch": "0"}
    quota = space.create({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": hard}})
    space.set_status(quota, {"hard": hard, "used": hard})
    build = space.create(build_document())
    space.wait_for(build, "Preparing", "exceeded quota")
    space.call("DELETE", quota)
    space.job("Job")
    space.wait_for(build, "Preparing", "Starting Job")


def test_a_job_that_never_starts_times_out(space):
    build = space.create(build_document(run={"startTimeoutSeconds": 1}))
    space.wait_for(build, "StartTimeout")
    eventually(lambda: space.list("Job") == [])


def test_a_restart_repeats_nothing_and_leaves_a_settled_build_unwritten(server, space, operator):
    other = Namespace(server, f"{space.name}-settled")
    settled = succeed(other, *launch(other))
    build, job, launcher = launch(space)
    operator.process.terminate()
    assert operator.process.wait(60) == 0
    operator.start()
    assert len(succeed(space, build, job, launcher)["status"]["attempts"]) == 1
    assert [kept["metadata"]["uid"] for kept in space.list("MPIJob")] == [job["metadata"]["uid"]]
    assert other.call("GET", settled) == settled
    assert count(operator, "enginebuild_build_state", namespace=other.name, reason="Built") == 1


def test_a_missing_claim_a_missing_gpu_and_a_refused_pod_show(space):
    build = space.create(build_document(gpu={"product": "L4"}, run={"startTimeoutSeconds": 600}))
    space.wait_for(build, "Preparing", "no PersistentVolumeClaim work")
    space.wait_for(build, "Preparing", "no node has L4")
    about = {"kind": "Job", "name": space.job("Job")["metadata"]["name"], "namespace": space.name}
    refusal = {"type": "Warning", "reason": "FailedCreate", "message": "exceeded quota: pods", "involvedObject": about}
    space.create({"kind": "Event", "metadata": {"name": "refusal"}, **refusal})
    space.wait_for(build, "Preparing", "exceeded quota: pods")
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    space.create({"kind": "PersistentVolumeClaim", "metadata": {"name": "work"}, "spec": spec})
    eventually(lambda: "PersistentVolumeClaim" not in space.call("GET", build)["status"]["conditions"][0]["message"])


def create_claim(space, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}} | spec
    return space.create({"kind": "PersistentVolumeClaim", "metadata": {"name": "work"}, "spec": spec})


def test_prepare_binds_a_new_claim_where_the_gpus_are_and_is_told_its_uid(space):
    claim = create_claim(space)
    nodes = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}}
    build = space.create(build_document(gpu={"product": "L4"}, run={"affinity": affinity}))
    finish_prepare(space, build)
    prepare, launcher = pod_from(space.job("Job"), "prepare")["spec"], pod_from(space.job("MPIJob"), "launcher")["spec"]
    assert all(prepare[name] == launcher[name] for name in ("nodeSelector", "affinity", "tolerations"))
    [container] = prepare["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    assert (variables["NVIDIA_VISIBLE_DEVICES"], container["resources"].get("limits")) == ("void", None)
    assert json.loads(variables[REQUEST_ENV])["workspaceUid"] == claim["metadata"]["uid"]


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_prepare_and_publish_can_follow_a_volume_that_is_bound_to_a_gpu_node(space, mode):
    create_claim(space, volumeName="bound", accessModes=[mode])
    build, job, launcher = launch(space, gpu={"product": "L4"}, publish={"s3": {"uri": "s3://bucket/engines"}})
    space.end_pod(launcher, built(run_id(space, build)))
    space.set_status(job, condition("Succeeded"))
    eventually(lambda: len(space.list("Job")) == 2)
    tolerations = pod_from(job, "launcher")["spec"]["tolerations"] if mode == "ReadWriteOnce" else None
    for pod in (each["spec"]["template"]["spec"] for each in space.list("Job")):
        assert (pod.get("tolerations"), pod.get("nodeSelector")) == (tolerations, None)
        assert ({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in pod["containers"][0]["env"]) == bool(tolerations)


def test_a_claim_that_is_bound_away_from_the_gpus_is_named_while_prepare_runs(server, space):
    def add_node(zone):
        labels = {"nvidia.com/gpu.product": "A10", "zone": zone}
        server.request("POST", "/api/v1/nodes", {"metadata": {"name": f"gpu-{zone}", "labels": labels}})

    add_node("b")
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "c"]}]}]
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/disk"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    server.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "zonal"}, "spec": volume})
    create_claim(space, volumeName="zonal")
    build = space.create(build_document(gpu={"product": "A10"}))
    space.wait_for(
        build, "Preparing", "spec.workspace.claimName: claim work is bound to a volume that no node with A10"
    )
    assert "nodeSelector" not in space.job("Job")["spec"]["template"]["spec"]
    add_node("a")
    eventually(lambda: "is bound" not in space.call("GET", build)["status"]["conditions"][0]["message"])


def test_a_claim_of_one_node_refuses_a_build_of_two(space):
    create_claim(space)
    space.wait_for(space.create(build_document(**TWO_PODS)), "InvalidSpec", "ReadWriteMany")


def test_the_api_server_accepts_every_run_field_and_the_annotation_retries(space):
    build = space.create(build_document(run=EVERY_RUN_FIELD | {"serviceAccountName": None}))
    space.job("Job")
    space.edit(build, run={"priorityClassName": None})
    space.job("Job", attempt=2)
    space.end_pod(space.start_pod(space.job("Job", attempt=2), "prepare"), failed(run_id(space, build)))
    space.wait_for(build, "SourceNotFound")
    space.call("PATCH", build, {"metadata": {"annotations": {"enginebuild.dev/retry": "now"}}})
    job = space.job("Job", attempt=3)
    space.end_pod(space.start_pod(job, "prepare"), prepared(run_id(space, build)))
    space.job("MPIJob", attempt=3)


def test_twins_that_are_prepared_at_once_get_one_mpijob(space):
    builds = [space.create(build_document(f"twin-{number}")) for number in range(4)]
    jobs = eventually(lambda: len(found := space.list("Job")) == 4 and found)
    for job, pod in [(job, space.start_pod(job, "prepare")) for job in jobs]:
        report = prepared(job["metadata"]["name"].removesuffix("-prepare"))
        space.end_pod(pod, report.replace(resolved=report.resolved.replace(key="same")))

    def reasons():
        return sorted(build["status"]["conditions"][0]["reason"] for build in space.list("EngineBuild"))

    eventually(lambda: reasons() == ["Queued"] * 3 + ["Starting"])
    holder = space.job("MPIJob")["metadata"]["ownerReferences"][0]["name"]
    space.call("DELETE", next(build for build in builds if build["metadata"]["name"] == holder))
    eventually(lambda: reasons() == ["Queued"] * 2 + ["Starting"])


def test_a_pod_of_another_namespace_cannot_report_for_a_build(server, space):
    build, job, launcher = launch(space)
    other = Namespace(server, f"{space.name}-other")
    pod = pod_from(job, "launcher")
    pod["metadata"]["name"] = "a-lookalike"
    other.set_status(other.create(pod), pod_evicted())
    assert len(succeed(space, build, job, launcher)["status"]["attempts"]) == 1


def test_it_outlives_the_mpijob_resource(server, space, operator):
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/mpijobs.kubeflow.org"
    [version] = MPIJOB_CRD["spec"]["versions"]
    server.request("PATCH", path, {"spec": {"versions": [version | {"served": False}]}})
    try:
        eventually(lambda: "The watches failed" in operator.log.read_text())
        build = space.create(build_document())
        finish_prepare(space, build)
        space.wait_for(build, "Starting", "no MPIJob resource")
    finally:
        server.request("PATCH", path, {"spec": {"versions": [version]}})
    space.wait_for(build, "Starting", "Starting MPIJob")


def test_every_line_of_the_log_is_json(space, operator):
    space.wait_for(space.create(build_document(suspend=True)), "Suspended")
    about = {"namespace": space.name, "reason": "Suspended", "level": "info"}.items()

    def entries():
        *whole, _ = operator.log.read_text().split("\n")
        return [json.loads(line) for line in whole]

    eventually(lambda: any(about <= entry.items() for entry in entries()))
    assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries())
