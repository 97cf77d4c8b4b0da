"""Builds that are disturbed while their ranks run."""

import pytest

from hack.cluster.shell import wait_for
from tests.support.cluster import OPERATOR, endings

pytestmark = pytest.mark.cluster


@pytest.fixture
def start(builds, new_model):
    """Starts a build of two pods, and returns once it is in its longest stage."""

    def start(name):
        builds.apply(name, new_model(), parallelism={"pipeline": 2}, gpu={"perNode": 1}, validation={})
        return builds.until_reason(name, "Validating")

    return start


def test_an_edit_supersedes_the_running_attempt(builds, start, files):
    first = start("edited")
    builds.edit("edited", parallelism={"pipeline": 1}, validation={"skip": True})
    second = builds.built("edited")
    assert endings(second) == ["Superseded", "Built"]
    assert second["status"]["resolved"]["key"] != first["status"]["resolved"]["key"]
    assert "rank1.safetensors" not in files.run("ls", f"/workspace/{second['status']['artifact']['path']}")
    builds.until_no_pod_is_active(second)
    jobs = [job["metadata"]["name"] for job in builds.children(second, "mpijobs")]
    assert jobs == [second["status"]["attempts"][-1]["runId"]]


def test_a_delete_leaves_no_pod(builds, start):
    build = start("deleted")
    worker = f"{build['status']['attempts'][-1]['runId']}-worker-0"
    find_rank = "grep -lz '^OMPI_COMM_WORLD_RANK=1$' /proc/[0-9]*/environ 2>/dev/null; true"
    wait_for("rank 1 in the worker", lambda: builds.kubectl("exec", worker, "--", "sh", "-c", find_rank), 30)
    builds.kubectl("delete", "enginebuild/deleted")
    wait_for("its children to go", lambda: not builds.children(build, "pods,jobs,mpijobs"))


def test_suspending_frees_the_pods_and_resuming_builds(builds, start):
    start("paused")
    builds.edit("paused", suspend=True)
    builds.until_no_pod_is_active(builds.until_reason("paused", "Suspended"))
    builds.edit("paused", suspend=False, validation={"skip": True})
    assert endings(builds.built("paused")) == ["Suspended", "Built"]


def test_an_operator_restart_makes_no_second_mpijob(cluster, builds, start):
    [job] = builds.children(start("restarted"), "mpijobs")
    cluster.kubectl("delete", "pods", *OPERATOR, "--grace-period=1")
    build = builds.built("restarted")
    assert endings(build) == ["Built"]
    assert [job["metadata"]["uid"] for job in builds.children(build, "mpijobs")] == [job["metadata"]["uid"]]
