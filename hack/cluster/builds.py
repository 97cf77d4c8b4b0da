"""Follows an EngineBuild."""

import json
import subprocess
import threading
from collections.abc import Iterator

from hack.cluster.cluster import Cluster, Json
from hack.cluster.shell import ClusterError


def condition(build: Json, kind: str) -> Json:
    """The condition of that type, or an empty one unless it describes the present spec."""
    for found in build.get("status", {}).get("conditions", []):
        if found["type"] == kind and found["observedGeneration"] == build["metadata"]["generation"]:
            return dict(found)
    return {}


def is_finished(build: Json) -> bool:
    return condition(build, "Finished").get("status") == "True"


def watch(cluster: Cluster, namespace: str, name: str, timeout: float) -> Iterator[Json]:
    """Yields the resource as it is, then after each change. It raises an error when the time is up."""
    arguments = ["get", f"enginebuild/{name}", f"--namespace={namespace}", "--watch", "--output=jsonpath={@}{'\\n'}"]
    command = cluster.command("kubectl", *arguments)
    line = "{}"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kubectl:
        timer = threading.Timer(timeout, kubectl.kill)
        timer.start()
        try:
            for line in kubectl.stdout or ():
                yield json.loads(line)
        finally:
            timer.cancel()
            kubectl.kill()
    status = json.dumps(json.loads(line).get("status"), indent=2)
    raise ClusterError(f"stopped waiting for EngineBuild {name}. Its status: {status}")
