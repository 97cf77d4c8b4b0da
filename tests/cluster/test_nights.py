"""A model on a volume that is retrained every night, with the chart's alerts in a real Prometheus."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.gate_builds import write_tiny_model
from hack.cluster.builds import condition, is_finished, watch
from hack.cluster.faults import kill_leader, leader_metrics, lease
from hack.cluster.shell import ClusterError
from tests.support.chart import MONITORING, render
from tests.support.cluster import TIMEOUT, endings, message, on_volume, ready
from tests.support.gate import QUICK
from tests.support.monitoring import monitoring
from tests.support.nodeless import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.full]

NAME = "nightly"


@contextmanager
def watched_by_prometheus(cluster, folder):
    """The cluster has no route out, so the leader's metrics are relayed to loopback."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ClusterError, ConnectionError):
                text = leader_metrics(cluster)
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        scrape = {"job_name": "enginebuild-operator", "scrape_interval": "5s"}
        scrape["static_configs"] = [{"targets": [f"127.0.0.1:{http.server_port}"]}]
        try:
            with monitoring(folder, scrape, render(*MONITORING, release="enginebuild")["PrometheusRule"]["spec"]) as it:
                yield it
        finally:
            http.shutdown()


def test_good_unchanged_diverged_and_good_again(local_cluster, builds, files, tmp_path, request):
    repository = f"{local_cluster.registry}/{builds.namespace}/{NAME}"
    good, diverged, better = (write_tiny_model(tmp_path / str(steps), "llama", 0, steps) for steps in (30, 0, 40))

    def states():
        return watch(local_cluster, builds.namespace, NAME, TIMEOUT)

    def after_attempt(number):
        return next(each for each in states() if len(each["status"]["attempts"]) == number and is_finished(each))

    def latest():
        command = ("enginebuild", "pull", "--plain-http", "-o", "json", f"oci://{repository}:latest")
        return json.loads(files.run(*command, files.run("mktemp", "-d", "/models/pulled-XXXXXX").strip()))["digest"]

    def alerts(status):
        return [each for each in prometheus.delivered(name=NAME) if each["status"] == status]

    def history(build):
        return [each["digest"] for each in build["status"]["history"]]

    with watched_by_prometheus(local_cluster, tmp_path) as prometheus:
        files.upload(good, NAME)
        builds.apply(
            NAME,
            on_volume(NAME),
            output="PyTorchCheckpoint",
            quantization={"format": "fp8", "calibration": {"samples": 4, "maxLength": 64}},
            validation=QUICK,
            refresh={"interval": "1m"},
            publish={"oci": {"repository": repository, "plainHttp": True}, "latest": True},
            run={"ttlSecondsAfterFinished": -1},
        )
        request.addfinalizer(lambda: builds.kubectl("delete", "enginebuild", NAME))
        first = builds.built(NAME)
        artifact, [job] = first["status"]["artifact"], builds.children(first, "mpijobs")
        assert [latest()] == history(first) == [artifact["digest"]]

        # The same bytes, written again.
        files.upload(good, NAME)
        results = []
        for build in states():
            assert condition(build, "Ready") == condition(first, "Ready")
            results.append(build["status"].get("refresh", {}).get("result"))
            if "Settling" in results and results[-1] == "Unchanged":
                break
        assert build["status"] | {"refresh": None} == first["status"] | {"refresh": None}
        assert [each["metadata"]["uid"] for each in builds.children(build, "mpijobs")] == [job["metadata"]["uid"]]
        assert not alerts("firing")

        files.upload(diverged, NAME)
        refused = after_attempt(2)
        assert (ready(refused), "refresh-perplexity" in message(refused)) == (("False", "ValidationFailed"), True)
        assert refused["status"]["metrics"]["stageSeconds"].keys() == {"prepare", "screen"}
        assert (refused["status"]["artifact"], history(refused)) == (artifact, [latest()])
        [labels] = {
            tuple(each["labels"][key] for key in ("alertname", "reason"))
            for each in eventually(lambda: alerts("firing"))
        }
        assert labels == ("EngineBuildFailed", "ValidationFailed")
        build = next(each for each in states() if each["status"]["refresh"].get("result") == "Unchanged")
        assert endings(build) == ["Built", "ValidationFailed"]

        files.upload(better, NAME)
        next(each for each in states() if ready(each)[1] in ("Validating", "Converting"))
        leader = lease(local_cluster)["holderIdentity"]
        kill_leader(local_cluster)
        last = after_attempt(3)
        assert lease(local_cluster)["holderIdentity"] != leader
        assert (ready(last), endings(last)) == (("True", "Built"), ["Built", "ValidationFailed", "Built"])
        assert (
            history(last) == [artifact["digest"], last["status"]["artifact"]["digest"]] == [history(last)[0], latest()]
        )
        assert last["status"]["history"][1]["figures"]["refresh-perplexity"] < 1.25
        assert len({each["sourceDigest"] for each in last["status"]["history"]}) == 2
        eventually(lambda: alerts("resolved"))

    assert builds.enginebuild("rollback", NAME).returncode == 0
    assert builds.enginebuild("wait", NAME).returncode == 0
    pinned = builds.finished(NAME)
    assert (pinned["status"]["artifact"], latest(), history(pinned)) == (artifact, artifact["digest"], history(last))
