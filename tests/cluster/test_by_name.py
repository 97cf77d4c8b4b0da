"""A build's name is enough for the command line, which has no mount of the workspace."""

import pytest
import yaml

from hack.cluster.shell import wait_for
from tests.support.cli import enginebuild
from tests.support.cluster import TIMEOUT

pytestmark = pytest.mark.cluster


def test_pull_report_and_export_read_the_workspace_through_a_pod_that_they_delete(builds, files, new_model, tmp_path):
    builds.apply("named", model := new_model(), output="PyTorchCheckpoint")
    builds.apply("misnamed", {"volume": model["volume"] | {"path": "absent"}})
    artifact = builds.built("named")["status"]["artifact"]

    pulled = builds.enginebuild("pull", "named", tmp_path / "pulled")
    assert artifact["digest"] in enginebuild("verify", tmp_path / "pulled").stdout, pulled
    assert artifact["digest"] in builds.enginebuild("report", "named", "--out", "-").stdout
    pod = next(yaml.safe_load_all(builds.enginebuild("export", "deployment", "named").stdout))["spec"]["template"]
    assert artifact["path"] in [mount.get("subPath") for mount in pod["spec"]["containers"][0]["volumeMounts"]]
    # The builder image has no operator's package, and still takes paths.
    folder, where = f"/workspace/{artifact['path']}", ("--name=a", f"--uri={artifact['uri']}")
    assert artifact["digest"] in files.run("enginebuild", "report", folder, "--out", "-")
    assert artifact["digest"] in files.run("enginebuild", "export", "deployment", folder, *where)

    builds.finished("misnamed")
    page = builds.enginebuild("report", "misnamed", "--out", "-")
    assert ("SourceNotFound" in page.stdout, "warning" in page.stderr) == (True, False), page.stderr
    readers = ("get", "pods", "--selector=enginebuild.dev/role=reader", "--output=name")
    wait_for("the readers to go", lambda: not builds.kubectl(*readers), TIMEOUT)
