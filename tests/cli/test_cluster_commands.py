"""The cluster commands against a real API server. The tests write the statuses that the operator would."""

import json
import socket
import subprocess

import pytest

from enginebuild_api.protocol.report import encode_progress
from enginebuild_api.resources.build import REFRESH_ANNOTATION, RETRY_ANNOTATION
from enginebuild_api.resources.results import Progress
from enginebuild_api.resources.sets import SET_LABEL
from tests.support.cli import enginebuild
from tests.support.cluster_cli import ENDED, NOW
from tests.support.nodeless import stand_in_kubelet
from tests.support.sets import DTYPES, set_document


def test_watch_shows_progress_and_ends_with_the_diagnosis(build):
    build.becomes("Converting", progress={"stage": "convert", "message": "Writing", "done": 1, "total": 4})
    with build.start("status", "b", "--watch") as process:
        assert process.stderr.readline() == "convert: Writing (1 of 4)\n"
        build.becomes(
            "GPUOutOfMemory", "build failed \x1b[2J", diagnosis={"rank": 1, "evidence": "OOM", "remedy": "Less"}
        )
        output, _ = process.communicate()
    assert process.returncode == 1
    assert all(words in output for words in ("b: Not ready (GPUOutOfMemory)", "Rank:     1", "OOM", "Less"))
    assert "\x1b" not in output
    assert build.run("status").stdout.splitlines()[1].split()[:3] == ["b", "False", "GPUOutOfMemory"]


@pytest.mark.parametrize(("stale", "final", "code"), [("Built", "BuildFailed", 1), ("BuildFailed", "Built", 0)])
def test_wait_accepts_no_verdict_on_an_earlier_spec(build, stale, final, code):
    build.becomes(stale)
    build.space.edit(build.body, dtype="float16")
    with build.start("wait", "b", "-o", "json") as process:
        assert "not yet seen generation 2" in process.stderr.readline()
        build.becomes(final)
        output, _ = process.communicate()
    assert (process.returncode, json.loads(output)["status"]["conditions"][0]["reason"]) == (code, final)


def test_wait_ends_at_its_timeout_and_on_deletion(build):
    result = build.run("wait", "b", "--timeout", "1s")
    assert (result.returncode, "not Ready after 1s" in result.stderr) == (1, True)
    with build.start("wait", "b") as process:
        process.stderr.readline()
        build.space.call("DELETE", build.body)
        _, errors = process.communicate()
    # Which of the two depends on whether the watch had begun.
    assert (process.returncode, errors.split()[-1]) in ((1, "deleted"), (2, "found"))


def test_after_a_retry_wait_does_not_find_the_old_failure(build):
    build.becomes("Built")
    assert (build.run("retry", "b").returncode, build.now()["metadata"].get("annotations")) == (1, None)
    build.becomes("BuildFailed", attempts=[ENDED])
    assert build.run("retry", "b").returncode == 0
    with build.start("wait", "b") as process:
        assert "not yet seen the retry" in process.stderr.readline()
        build.becomes("BuildFailed", lastHandledRetry=build.now()["metadata"]["annotations"][RETRY_ANNOTATION])
        assert process.wait() == 1


def test_after_a_refresh_wait_does_not_find_the_old_success(build):
    build.becomes("Built")
    assert build.run("refresh", "b").returncode == 0
    with build.start("wait", "b") as process:
        assert "Looking at the sources" in process.stderr.readline()
        token = build.now()["metadata"]["annotations"][REFRESH_ANNOTATION]
        build.becomes("ValidationFailed", refresh={"lastHandledRequest": token})
        assert process.wait() == 1
    for requested in (True, False):
        build.becomes("Built", refresh={"result": "Failed", "requested": requested})
        assert build.run("wait", "b").returncode == requested


def test_rollback_pins_an_artifact_of_the_history(build):
    digests = [f"sha256:{start:0<64}" for start in ("aa", "ab", "c")]
    history = [{"digest": digest, "uri": "u", "path": "p", "time": NOW.isoformat()} for digest in digests]
    artifact = {"digest": digests[2], "uri": "u", "path": "p", "output": "PyTorchCheckpoint", "sizeBytes": 1}
    build.becomes("Built", history=history, artifact=artifact | {"validated": True})
    assert "c00000000000" in next(line for line in build.run("status", "b").stdout.splitlines() if "(present)" in line)

    def pin_after(*arguments):
        return build.run("rollback", "b", *arguments).returncode, build.now()["spec"].get("refresh", {}).get("pin")

    assert [pin_after("a"), pin_after(), pin_after("aa")] == [(2, None), (0, digests[1]), (0, digests[0])]
    assert "is pinned" in build.run("refresh", "b").stderr
    assert pin_after("--undo") == (0, None)


def test_status_and_wait_take_a_set(build):
    made = build.space.create(set_document(DTYPES, name="grid"))
    with build.start("wait", "grid") as process:
        assert "not yet seen generation 1" in process.stderr.readline()
        ready = {"type": "Ready", "status": "True", "reason": "Built", "message": "All are Ready."}
        ready |= {"observedGeneration": 1, "lastTransitionTime": NOW.isoformat()}
        build.space.set_status(made, {"conditions": [ready]})
        assert process.wait() == 0
    build.space.call("PATCH", build.body, {"metadata": {"labels": {SET_LABEL: "grid"}}})
    lines = build.run("status", "ebs/grid").stdout.splitlines()
    assert (lines[0], lines[-1].split()[0]) == ("grid: Ready (Built)", "b")
    assert "is a set" in build.run("retry", "ebs/grid").stderr


def test_suspend_and_resume_as_a_kubectl_plugin(build):
    for command, suspended in (("suspend", True), ("resume", False)):
        subprocess.run(["kubectl", "enginebuild", command, "eb/b", *build.flags], check=True)
        assert build.now()["spec"]["suspend"] is suspended


def test_logs_by_stage_and_rank_and_where_they_are_afterwards(build, server):
    build.becomes("BuildFailed", attempts=[ENDED])
    gone = build.run("logs", "b")
    assert (gone.returncode, "runs/b-1" in gone.stderr) == (1, True)

    convert, validate = (encode_progress(Progress(stage=stage, message="Go")) for stage in ("convert", "validate"))
    with stand_in_kubelet(server) as logs:
        logs["b-1-prepare"] = "HF_TOKEN=sesame\n"
        logs["b-1-launcher"] = f"{convert}\n[1,0]<stdout>:a[1,1]<stdout>:b\n{validate}\n[1,1]<stderr>: c\n"
        for role in ("worker", "launcher", "prepare"):
            build.add_pod(role)
        lines = ["HF_TOKEN=[redacted]", "convert: Go", "[rank0]: a", "[rank1]: b", "validate: Go", "[rank1]: c"]
        assert build.run("logs", "b", "--follow").stdout.splitlines() == lines
        assert build.run("logs", "b", "--stage", "convert", "--rank", "1").stdout == "b\n"


def test_names_are_completed(build):
    words = ["enginebuild", "wait", *map(str, build.flags)]
    env = {"_ENGINEBUILD_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(words) + " ", "COMP_CWORD": str(len(words))}
    assert enginebuild(env=env).stdout.split() == ["b"]


def test_a_missing_build_or_cluster_is_said_plainly(build, server, tmp_path):
    missing = build.run("status", "nothing")
    assert (missing.returncode, missing.stderr) == (2, 'error: enginebuilds.enginebuild.dev "nothing" not found\n')
    closed = tmp_path / "kubeconfig"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        closed.write_text(server.kubeconfig.read_text().replace(server.url, address))
        result = enginebuild("wait", "b", "--kubeconfig", closed)
    assert (result.returncode, result.stderr.startswith("error: no cluster answers")) == (2, True)
