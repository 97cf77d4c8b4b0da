"""Sets in the operator's process, with the chart's RBAC, against a real API server."""

import pytest

from hack.apiserver import ROOT
from tests.support.cli import resource
from tests.support.nodeless import Namespace, Operator, eventually
from tests.support.sets import DTYPES, axis, set_document

CRD = ROOT / "crds/enginebuildsets.enginebuild.dev.yaml"


@pytest.mark.full
def test_builds_need_no_crd_for_sets_and_a_set_creates_updates_and_deletes_only_its_own(server):
    operator, space = Operator(server, "--set=workspace.claimName=work"), Namespace(server, "sets")
    server.kubectl("delete", "--filename", CRD)
    try:
        operator.start()
        plain = space.create(resource("demo-bf16", suspend=True))
        space.wait_for(plain, "Suspended")
        operator.kill()
        server.install_crds(CRD)
        server.kubectl("delete", "leases", "--all", "--namespace=enginebuild-system")
        operator.start()

        def builds():
            return {build["metadata"]["name"]: build for build in space.list("EngineBuild")}

        build_set = space.create(set_document(DTYPES, template={"suspend": True}, include=[{"name": "extra"}]))
        status = space.wait_for(build_set, "BuildFailed", "2 suspended, 1 failed")["status"]
        assert [(each["name"], "already exists" in each["message"]) for each in status["failures"]] == [
            ("demo-bf16", True)
        ]

        space.edit(build_set, exclude=[{"dtype": "fp8"}])
        space.wait_for(build_set, "InvalidSpec", "spec.exclude[0].dtype")
        assert len(builds()) == 3

        space.edit(build_set, matrix=[axis("dtype", fp16={"dtype": "float32"})], exclude=None, include=None)
        space.wait_for(build_set, "Suspended", "0 of 1")
        eventually(lambda: "demo-extra" not in builds())
        assert {name: build["spec"]["dtype"] for name, build in builds().items()} == {
            "demo-bf16": "auto",
            "demo-fp16": "float32",
        }
    finally:
        operator.kill()
    assert "Traceback" not in operator.log.read_text()
