"""A rank that the kernel kills for memory, in a worker, where under cgroup v1 Kubernetes sees nothing of it."""

from contextlib import suppress

import pytest

from hack.cluster.shell import ClusterError
from tests.support.cluster import message, ready

pytestmark = pytest.mark.cluster

# Fills the pod with processes smaller than rank 1, so that the kernel picks the rank.
SQUEEZE = """
import os, signal, time
from pathlib import Path

def large_rank():
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"stages.validate" in (process / "cmdline").read_bytes() and int(process.name) != os.getpid():
                if int((process / "statm").read_text().split()[1]) * 4096 > 100 << 20:
                    return process
        except OSError:
            pass

deadline = time.monotonic() + 200
while not (rank := large_rank()):
    assert time.monotonic() < deadline
    time.sleep(0.1)
os.kill(int(rank.name), signal.SIGSTOP)
(rank / "oom_score_adj").write_text("1000")
hogs = []
while rank.exists() and len(hogs) < 60:
    filled, say = os.pipe()
    if not (hog := os.fork()):
        memory = b"x" * (20 << 20)
        os.close(say)
        signal.pause()
    hogs.append(hog)
    os.close(say)
    os.read(filled, 1)
for hog in hogs:
    os.kill(hog, signal.SIGKILL)
"""


def test_a_rank_killed_for_memory_names_the_limit_to_raise(builds, new_model):
    run = {"resources": {"limits": {"memory": "900Mi"}}}
    builds.apply("starved", new_model(), parallelism={"tensor": 2}, gpu={"perNode": 1}, validation={}, run=run)
    worker = builds.until_reason("starved", "Validating")["status"]["attempts"][-1]["runId"] + "-worker-0"
    # The worker may be gone before the command has ended.
    with suppress(ClusterError):
        builds.kubectl("exec", worker, "--", "python3", "-c", SQUEEZE)

    build = builds.finished("starved")
    assert ready(build) == ("False", "HostOutOfMemory"), message(build)
    assert "spec.run.resources.limits.memory" in message(build)
    assert build["status"]["diagnosis"]["retryable"] is False
    events = builds.kubectl("get", "events", "--field-selector=involvedObject.name=starved,reason=HostOutOfMemory")
    assert "spec.run.resources.limits.memory" in events
    builds.until_no_pod_is_active(build)
