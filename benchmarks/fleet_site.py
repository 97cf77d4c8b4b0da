"""A fresh API server that holds many EngineBuilds, and what can be seen of the operator that serves them."""

import json
import re
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

import httpx
import psutil

from benchmarks.harness import Sample, scratch
from enginebuild_api.resources.build import API_VERSION, KIND
from hack.apiserver import ApiServer, api_server
from hack.operator_process import NAMESPACE, OperatorProcess

FLEET, OTHER = "fleet", "other"
PATHS = {
    KIND: f"/apis/{API_VERSION}/namespaces/{{}}/enginebuilds",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "Pod": "/api/v1/namespaces/{}/pods",
}
_SPEC = {"model": {"huggingFace": {"repo": "org/model"}}, "output": "TensorRTCheckpoint", "parallelism": {"tensor": 2}}
_CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
_WRITE = re.compile(
    r'^apiserver_request_total{code="(\d+)".*resource="(enginebuilds|jobs|events)".*subresource="(\w*)",'
    r'verb="(POST|PUT|PATCH|APPLY|DELETE)".*} (\d+)$',
    re.MULTILINE,
)
_PATIENCE_SECONDS = 1200


class Site:
    def __init__(self, server: ApiServer, client: httpx.Client, builds: int) -> None:
        self.builds, self._client = builds, client
        for namespace in (NAMESPACE, FLEET, OTHER):
            self.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
            claim = {"metadata": {"name": "work"}, "spec": _CLAIM}
            self.call("POST", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", claim)
        self.operator = OperatorProcess(server, "--set=workspace.claimName=work")
        self.apply_many("build", builds)
        # How long our process took to open its port.
        self.start_seconds = 0.0
        self._writes_before = self._all_writes()

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        return self._client.request(method, path, json=body, params=query, headers=headers).raise_for_status().json()

    def apply(self, name: str, namespace: str = FLEET) -> None:
        build = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": _SPEC}
        self.call("POST", PATHS[KIND].format(namespace), build)

    def apply_many(self, name: str, builds: int) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.apply, (f"{name}-{number:05}" for number in range(builds))))

    def count(self, kind: str) -> int:
        page = self.call("GET", PATHS[kind].format(FLEET), limit=1)
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    def items(self, kind: str) -> Iterator[dict[str, Any]]:
        query: dict[str, Any] = {"limit": 500, "continue": ""}
        while query["continue"] is not None:
            page = self.call("GET", PATHS[kind].format(FLEET), **query)
            yield from page["items"]
            query["continue"] = page["metadata"].get("continue") or None

    def writes(self) -> Counter[str]:
        """As the API server counts them, since the builds were applied."""
        return self._all_writes() - self._writes_before

    def status_writes(self) -> int:
        return self.writes()["PATCH enginebuilds/status 200"]

    def drain(self, *program: str) -> Sample:
        """From the start of the operator, or of that program, until each build has its Job and a status."""
        started = time.monotonic()
        self.operator.launch(*program)
        if not program:
            self.until(lambda: self.operator.get("/healthz"), 0.05)
            self.start_seconds = time.monotonic() - started
        # Looking costs the API server time too, so it is done seldom until the end is near.
        while missing := self.builds - self.count("Job"):
            self._pause(min(max(missing / 1000, 0.05), 2), started)
        self.until(lambda: self.status_writes() >= self.builds)
        return Sample(time.monotonic() - started, self.memory_bytes("VmHWM"))

    def first_status_seconds(self, name: str, namespace: str) -> float:
        started = time.monotonic()
        self.apply(name, namespace)
        path = f"{PATHS[KIND].format(namespace)}/{name}"
        self.until(lambda: self.call("GET", path).get("status", {}).get("conditions"), 0.01)
        return time.monotonic() - started

    def until(self, check: Callable[[], object], pause: float = 0.1) -> None:
        started = time.monotonic()
        while not check():
            self._pause(pause, started)

    def metric(self, name: str) -> float:
        """One of the operator's series."""
        found = re.search(rf"^enginebuild_{re.escape(name)} (.*)", self.operator.get("/metrics") or "", re.MULTILINE)
        return float(found[1]) if found else float("nan")

    def cpu_seconds(self) -> float:
        return float(sum(psutil.Process(self.operator.process.pid).cpu_times()[:2]))

    def memory_bytes(self, figure: Literal["VmRSS", "VmHWM"]) -> int:
        status = Path(f"/proc/{self.operator.process.pid}/status").read_text()
        return int(status.partition(f"{figure}:")[2].split()[0]) * 1024

    def _all_writes(self) -> Counter[str]:
        counts = Counter[str]()
        for code, resource, part, verb, count in _WRITE.findall(self._client.get("/metrics").text):
            counts[f"{verb} {resource}{part and '/'}{part} {code}"] += int(count)
        return counts

    def _pause(self, seconds: float, started: float) -> None:
        if self.operator.process.poll() is not None or time.monotonic() - started > _PATIENCE_SECONDS:
            raise RuntimeError(f"The operator has ended or stalled:\n{self.operator.log.read_text()[-3000:]}")
        time.sleep(seconds)


@contextmanager
def site(folder: Path, builds: int) -> Iterator[Site]:
    """The builds are applied, and no operator runs yet."""
    with scratch(folder) as work, api_server(work) as server:
        verify, headers = ssl.create_default_context(cafile=server.ca_file), {"Authorization": f"Bearer {server.token}"}
        with httpx.Client(base_url=server.url, verify=verify, headers=headers, trust_env=False, timeout=60) as client:
            made = Site(server, client, builds)
            try:
                yield made
            finally:
                made.operator.kill()


def templates(served: Site) -> Counter[str]:
    """Each build's Job and status, with a placeholder for whatever differs between builds, and how many are alike."""
    jobs = {job["metadata"]["ownerReferences"][0]["uid"]: job for job in served.items("Job")}
    return Counter(_template(build, jobs[build["metadata"]["uid"]]) for build in served.items(KIND))


def _template(build: dict[str, Any], job: dict[str, Any]) -> str:
    # The API server makes these from the Job's own uid and name.
    del job["spec"]["selector"]
    labels = job["spec"]["template"]["metadata"]["labels"]
    for label in [label for label in labels if label.endswith(("controller-uid", "job-name"))]:
        del labels[label]
    metadata = {field: job["metadata"][field] for field in ("name", "namespace", "labels", "ownerReferences")}
    writes = {"job": {"metadata": metadata, "spec": job["spec"]}, "status": build["status"]}
    text = json.dumps(writes, sort_keys=True).replace("$", "$$")
    text = text.replace(build["status"]["attempts"][0]["runId"], "${run_id}")
    for field in ("name", "uid"):
        text = text.replace(build["metadata"][field], f"${{{field}}}")
    # The only uid left is the claim's, and each trial has its own claim.
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", str(UUID(int=0)), text)
    return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "${now}", text)
