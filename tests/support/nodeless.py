"""The real operator process on an API server without nodes. The test stands in for the kubelet and the controllers."""

import copy
import json
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

from prometheus_client.parser import text_string_to_metric_families

from hack.operator_process import NAMESPACE, OperatorProcess
from tests.support.children import pod_ended, pod_from

NODE = "stand-in"
_PATHS = {
    "EngineBuild": "/apis/enginebuild.dev/v1alpha1/namespaces/{}/enginebuilds",
    "EngineBuildSet": "/apis/enginebuild.dev/v1alpha1/namespaces/{}/enginebuildsets",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "MPIJob": "/apis/kubeflow.org/v2beta1/namespaces/{}/mpijobs",
    "Pod": "/api/v1/namespaces/{}/pods",
    "Event": "/api/v1/namespaces/{}/events",
    "PersistentVolumeClaim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "ResourceQuota": "/api/v1/namespaces/{}/resourcequotas",
}
# Accepts any MPIJob. The cluster's tests check ours against mpi-operator's own schema.
MPIJOB_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "mpijobs.kubeflow.org"},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "MPIJob", "plural": "mpijobs"},
        "versions": [
            {
                "name": "v2beta1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def eventually(check, seconds=45):
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.1)
    return value


class Namespace:
    """A namespace that enforces PodSecurity `restricted`."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        server.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def list(self, kind):
        return [item | {"kind": kind} for item in self.server.request("GET", _PATHS[kind].format(self.name))["items"]]

    def create(self, body):
        return self.server.request("POST", _PATHS[body["kind"]].format(self.name), body)

    def call(self, method, target, body=None, subresource=""):
        path = f"{_PATHS[target['kind']].format(self.name)}/{target['metadata']['name']}{subresource}"
        return self.server.request(method, path, body)

    def set_status(self, target, status):
        self.call("PATCH", target, {"status": status}, "/status")

    def edit(self, build, **spec):
        self.call("PATCH", build, {"spec": spec})

    def job(self, kind, attempt=1):
        """Waits for it."""

        def find():
            return [j for j in self.list(kind) if j["metadata"]["labels"]["enginebuild.dev/attempt"] == str(attempt)]

        [job] = eventually(find)
        return job

    def start_pod(self, job, role):
        pod = pod_from(job, role)
        return self.create(pod | {"spec": pod["spec"] | {"nodeName": NODE}})

    def end_pod(self, pod, report):
        self.set_status(pod, pod_ended(report, datetime.now(UTC).replace(microsecond=0)))

    def wait_for(self, build, reason, text=""):
        """Returns the build once its Ready condition has this reason, for its present generation."""

        def check():
            now = self.call("GET", build)
            wanted = ("Ready", reason, now["metadata"]["generation"])
            conditions = now.get("status", {}).get("conditions", [])
            found = [c for c in conditions if (c["type"], c["reason"], c["observedGeneration"]) == wanted]
            return found and text in found[0]["message"] and now

        return eventually(check)


class Operator(OperatorProcess):
    def __init__(self, server, *values):
        Namespace(server, NAMESPACE)
        super().__init__(server, *values)

    def replica(self, name, url):
        """Another process of the same Deployment, which reaches the API server at that address."""
        other = copy.copy(self)
        other._stack, other.log = ExitStack(), self.log.with_stem(name)
        other.kubeconfig = self.kubeconfig.with_stem(name)
        other.kubeconfig.write_text(self.kubeconfig.read_text().replace(self.server.url, url))
        return other

    def leads(self):
        return self.samples("enginebuild_leader")[0].value == 1

    def start(self):
        self.launch()
        eventually(lambda: self.process.poll() is not None or self.get("/readyz"), 120)
        assert self.process.poll() is None, self.log.read_text()

    def samples(self, metric, **labels):
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = [sample for family in families for sample in family.samples if sample.name == metric]
        return [sample for sample in samples if labels.items() <= sample.labels.items()]


@contextmanager
def stand_in_kubelet(server):
    """Serves pod logs. Yields a dict to fill with each pod's log by its name."""
    logs = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(logs.get(self.path.split("/")[3], "").encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server.ca_file, server.ca_file.with_suffix(".key"))
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.socket = context.wrap_socket(http.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": http.server_port}},
        }
        server.request("POST", "/api/v1/nodes", {"metadata": {"name": NODE}, "status": status})
        threading.Thread(target=http.serve_forever, daemon=True).start()
        try:
            yield logs
        finally:
            http.shutdown()


def install_mpijob_crd(server):
    path = server.folder / "mpijobs.json"
    path.write_text(json.dumps(MPIJOB_CRD))
    server.install_crds(path)
