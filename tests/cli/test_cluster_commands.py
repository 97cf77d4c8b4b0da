"""The cluster commands against a real API server. The tests write the statuses that the operator would."""

import itertools
import json
import socket
import subprocess
from datetime import UTC, datetime

import pytest

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import encode_progress
from enginebuild_api.resources.build import RETRY_ANNOTATION, Metadata
from enginebuild_api.resources.conditions import derive_conditions
from enginebuild_api.resources.results import Progress
from enginebuild_operator import naming
from hack.apiserver import api_server
from tests.support.children import build_document, pod_running
from tests.support.cli import enginebuild
from tests.support.nodeless import NODE, Namespace, stand_in_kubelet

NUMBERS = itertools.count()
NOW = datetime.now(UTC)
ATTEMPT = {"number": 1, "runId": "b-1", "startedAt": NOW.isoformat()}
ENDED = ATTEMPT | {"finishedAt": NOW.isoformat()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


class Build:
    """The build `b`, alone in a namespace."""

    def __init__(self, server):
        self.space = Namespace(server, f"test-{next(NUMBERS)}")
        self.body = self.space.create(build_document("b"))
        self.flags = ["--kubeconfig", server.kubeconfig, "--context", "test", "-n", self.space.name]

    def now(self):
        return self.space.call("GET", self.body)

    def becomes(self, reason, message="", **status):
        generation = self.now()["metadata"]["generation"]
        conditions = derive_conditions(Reason(reason), message, artifact=None, generation=generation, now=NOW)
        status |= {"conditions": [each.dump() for each in conditions], "observedGeneration": generation}
        self.space.set_status(self.body, {"progress": None} | status)

    def run(self, *arguments):
        return enginebuild(*arguments, *self.flags)

    def start(self, *arguments):
        command = ["enginebuild", *self.flags, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def add_pod(self, role):
        labels = naming.labels(Metadata.model_validate(self.body["metadata"]), 1, role)
        context = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        context["seccompProfile"] = {"type": "RuntimeDefault"}
        spec = {"nodeName": NODE, "containers": [{"name": "builder", "image": "i", "securityContext": context}]}
        metadata = {"name": f"b-1-{role}", "labels": labels}
        pod = self.space.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.space.set_status(pod, pod_running())


@pytest.fixture
def build(server, monkeypatch):
    monkeypatch.setenv("KUBECACHEDIR", str(server.folder / "cache"))
    return Build(server)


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
