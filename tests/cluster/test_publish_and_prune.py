"""The publish Job, `enginebuild pull` in the builder image, and the chart's CronJob."""

import json

import pytest

from hack.cluster.cluster import WORKSPACE_CLAIM
from tests.support.cluster import message, ready

pytestmark = pytest.mark.cluster


def test_a_published_artifact_can_be_pulled_and_pruning_keeps_what_is_pointed_to(
    local_cluster, builds, files, new_model
):
    model, target = new_model(), {"oci": {"repository": f"{local_cluster.registry}/artifacts", "plainHttp": True}}
    builds.apply("published", model)
    first = builds.built("published")["status"]["artifact"]
    builds.edit("published", publish=target)
    build = builds.finished("published")
    artifact = build["status"]["artifact"]
    assert (ready(build), artifact["digest"]) == (("True", "CacheHit"), first["digest"]), message(build)
    assert artifact["uri"].startswith(f"oci://{local_cluster.registry}/artifacts@sha256:")
    files.run("enginebuild", "pull", "--plain-http", "--digest", artifact["digest"], artifact["uri"], "/models/pulled")
    assert json.loads(files.run("enginebuild", "verify", "-o", "json", "/models/pulled"))["ok"]

    files.run("cp", "-r", "/models/pulled", "/workspace/artifacts/mine")
    builds.apply("deleted", new_model())
    orphan = builds.built("deleted")["status"]["artifact"]["path"]
    builds.kubectl("delete", "enginebuild", "deleted")
    workspace = {"namespace": builds.namespace, "claimName": WORKSPACE_CLAIM, "olderThan": "0s"}
    local_cluster.install_chart({f"prune.workspaces[0].{name}": value for name, value in workspace.items()})
    try:
        builds.kubectl(
            "create", "job", "prune-now", f"--from={builds.kubectl('get', 'cronjobs', '-o', 'name').strip()}"
        )
        builds.kubectl("wait", "job/prune-now", "--for=condition=Complete", "--timeout=180s")
    finally:
        local_cluster.install_chart()
    left = files.run("ls", "/workspace/artifacts").split()
    assert orphan.removeprefix("artifacts/") not in left
    assert "mine" in left
    assert artifact["path"].removeprefix("artifacts/") in left
