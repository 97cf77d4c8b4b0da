"""Faults that a build survives, and builds that wait for each other."""

import pytest

from hack.cluster.faults import evict, kill_leader, lease
from hack.cluster.shell import wait_for
from tests.support.cluster import endings, message, ready

pytestmark = pytest.mark.cluster

TWO_PODS = {"parallelism": {"pipeline": 2}, "gpu": {"perNode": 1}}


def validating(builds, name, attempt):
    build = builds.until(name, lambda b: ready(b)[1] == "Validating" and len(b["status"]["attempts"]) == attempt)
    return build["status"]["attempts"][-1]["runId"]


def test_a_build_survives_an_evicted_worker_and_a_deleted_mpijob_and_its_twin_waits(cluster, builds, new_model):
    spec = {"model": new_model(), "validation": {}, **TWO_PODS}
    builds.apply("survivor", **spec, run={"maxRetries": 0, "ttlSecondsAfterFinished": 0})
    evict(cluster, builds.namespace, f"{validating(builds, 'survivor', 1)}-worker-0")
    builds.kubectl("delete", f"mpijob/{validating(builds, 'survivor', 2)}")
    builds.until("survivor", lambda b: len(b["status"]["attempts"]) == 3 and ready(b)[1] == "Starting")
    builds.apply("twin", **spec)
    assert "EngineBuild survivor" in message(builds.until_reason("twin", "Queued"))

    build = builds.built("survivor")
    assert endings(build) == ["Interrupted", "Interrupted", "Built"]
    assert "Eviction" in build["status"]["attempts"][0]["message"]
    assert (build["status"]["retries"]["interruptions"], build["status"]["retries"]["failures"]) == (2, 0)
    assert "convert" not in build["status"]["metrics"]["stageSeconds"], "it resumed after its last finished stage"
    twin = builds.finished("twin")
    assert ready(twin) == ("True", "CacheHit")
    assert {attempt["job"]["state"] for attempt in twin["status"]["attempts"][:-1]} == {"Held"}
    assert builds.children(twin, "mpijobs") == []
    wait_for("the finished children to go", lambda: not builds.children(build, "pods,jobs,mpijobs"))


def test_a_missing_claim_and_a_missing_secret_show_in_status(builds):
    builds.apply("no-claim", {"volume": {"claimName": "absent"}})
    builds.apply("no-secret", {"huggingFace": {"repo": "org/model", "tokenSecretRef": {"name": "absent"}}})
    builds.until("no-claim", lambda build: "no PersistentVolumeClaim absent" in message(build))
    builds.until("no-secret", lambda build: 'secret "absent" not found' in message(build))
    builds.kubectl("delete", "enginebuilds", "no-claim", "no-secret")


@pytest.mark.full
def test_a_build_survives_an_api_server_restart_and_a_killed_leader(local_cluster, builds, new_model):
    builds.apply("outage", new_model(), validation={}, **TWO_PODS)
    validating(builds, "outage", 1)
    before = lease(local_cluster)["holderIdentity"]
    kill_leader(local_cluster)
    local_cluster.restart("api-server")
    wait_for("a new leader", lambda: lease(local_cluster)["holderIdentity"] != before)
    assert endings(builds.built("outage")) == ["Built"]


@pytest.mark.full
def test_an_upgrade_restarts_and_rebuilds_nothing(cluster, builds, new_model):
    builds.apply("upgraded", new_model(), validation={}, **TWO_PODS)
    [job] = builds.children(builds.until_reason("upgraded", "Validating"), "mpijobs")
    try:
        cluster.install_chart({"workspace.claimName": "another", "builder.cpuImage": "another"})
        build = builds.built("upgraded")
    finally:
        cluster.install_chart()
    assert endings(build) == ["Built"]
    assert [kept["metadata"]["uid"] for kept in builds.children(build, "mpijobs")] == [job["metadata"]["uid"]]
    assert builds.finished("upgraded")["status"] == build["status"]
