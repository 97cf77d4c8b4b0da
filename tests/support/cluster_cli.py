"""A build on a real API server, for the command line to read. The test writes the statuses that the operator would."""

import itertools
import subprocess
from datetime import UTC, datetime

from enginebuild_api.errors import Reason
from enginebuild_api.resources.build import Metadata
from enginebuild_api.resources.conditions import derive_conditions
from enginebuild_operator import naming
from tests.support.children import build_document, pod_running
from tests.support.cli import enginebuild
from tests.support.nodeless import NODE, Namespace

NUMBERS = itertools.count()
NOW = datetime.now(UTC)
ATTEMPT = {"number": 1, "runId": "b-1", "startedAt": NOW.isoformat()}
ENDED = ATTEMPT | {"finishedAt": NOW.isoformat()}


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
