"""EngineBuilds in one namespace of a real cluster."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from hack.cluster.builds import condition, is_finished, watch
from hack.cluster.cluster import MODELS_CLAIM, OPERATOR_NAMESPACE
from hack.cluster.faults import leader_metrics
from hack.cluster.images import CPU_BUILDER
from hack.cluster.shell import wait_for
from hack.cluster.volumes import builder_pod
from hack.servers import hub

# Generous, because it only bounds a failure.
TIMEOUT = 600
# What the fixture hub_as_endpoint serves, and the token that it wants.
REPO, TOKEN = "tests/gated", "hf_only_for_this_test"
_HUB_PORT = 8000
OPERATOR = (f"--namespace={OPERATOR_NAMESPACE}", "--selector=app.kubernetes.io/component=operator")


def on_volume(path):
    return {"volume": {"claimName": MODELS_CLAIM, "path": path}}


def ready(build):
    """(status, reason) of the Ready condition."""
    found = condition(build, "Ready")
    return found.get("status"), found.get("reason")


def message(build):
    return condition(build, "Ready").get("message", "")


def endings(build):
    return [attempt.get("reason") for attempt in build["status"]["attempts"]]


def scrape(cluster):
    """The leader's samples, by (name, label values in the order of their names)."""
    text = wait_for("the operator's metrics", lambda: leader_metrics(cluster))
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@contextmanager
def hub_in(builds, files, *arguments):
    """A Hub in the namespace, as the chart's endpoint. Yields its URL."""
    files.run("tee", "/models/hub.py", stdin=Path(hub.__file__).read_text())
    command = ["python3", "/models/hub.py", "0.0.0.0", str(_HUB_PORT), *arguments]
    with builder_pod(builds.cluster, builds.namespace, "hub", command):
        url = f"http://{builds.kubectl('get', 'pod/hub', '--output=jsonpath={.status.podIP}')}:{_HUB_PORT}"
        builds.cluster.install_chart({"huggingFace.endpoint": url})
        try:
            yield url
        finally:
            builds.cluster.install_chart()


class Builds:
    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace

    def kubectl(self, *args):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *args)

    def enginebuild(self, *args):
        """The command line, outside every pod."""
        command = self.cluster.command("env", f"PATH={os.environ['PATH']}", "enginebuild", *args, "-n", self.namespace)
        return subprocess.run(command, capture_output=True, text=True)

    def apply(self, name, model, **spec):
        """A checkpoint without validation, unless the spec says otherwise."""
        spec = {"model": model, "output": "TensorRTCheckpoint", "validation": {"skip": True}, **spec}
        metadata = {"name": name, "namespace": self.namespace}
        self.cluster.apply(
            {"apiVersion": "enginebuild.dev/v1alpha1", "kind": "EngineBuild", "metadata": metadata, "spec": spec}
        )

    def apply_on_gpus(self, name, model, gpu, **spec):
        """The GPU image is not built here, so the CPU image takes its place."""
        self.apply(name, model, gpu=gpu, run={"image": self.cluster.images[CPU_BUILDER]}, **spec)

    def edit(self, name, **spec):
        self.kubectl("patch", f"enginebuild/{name}", "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    def until(self, name, holds):
        for build in watch(self.cluster, self.namespace, name, TIMEOUT):
            if holds(build):
                break
            assert not is_finished(build), f"finished too soon: {ready(build)} {message(build)}"
        return build

    def until_reason(self, name, reason):
        return self.until(name, lambda build: ready(build)[1] == reason)

    def finished(self, name):
        return self.until(name, is_finished)

    def built(self, name):
        build = self.finished(name)
        assert ready(build) == ("True", "Built"), message(build)
        return build

    def children(self, build, kind):
        selector = f"--selector=enginebuild.dev/build-uid={build['metadata']['uid']}"
        return self.cluster.get(kind, selector, f"--namespace={self.namespace}")["items"]

    def until_no_pod_is_active(self, build):
        def all_ended():
            return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in self.children(build, "pods"))

        wait_for("the build's pods to end", all_ended, TIMEOUT)
