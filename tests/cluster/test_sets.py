"""A set of real builds of one model from a Hub."""

import json

import pytest

from hack.cluster.shell import run
from tests.support.cluster import REPO, TIMEOUT, TOKEN, message, ready
from tests.support.sets import DTYPES, axis, set_document

pytestmark = pytest.mark.cluster


def test_six_builds_finish_with_one_download_and_an_edit_leaves_the_others_alone(
    cluster, builds, files, hub_as_endpoint
):
    builds.kubectl("create", "secret", "generic", "set-token", f"--from-literal=token={TOKEN}")
    model = {"huggingFace": {"repo": REPO, "tokenSecretRef": {"name": "set-token"}}}
    layouts = axis("layout", one={}, tp2={"parallelism": {"tensor": 2}}, pp2={"parallelism": {"pipeline": 2}})

    def applied(**fields):
        """The members, once the set has finished."""
        document = set_document(layouts, DTYPES, name="fleet", template={"model": model}, maxParallel=3, **fields)
        document["metadata"]["namespace"] = builds.namespace
        cluster.apply(document)
        builds.kubectl("wait", "ebs/fleet", "--for=condition=Finished", f"--timeout={2 * TIMEOUT}s")
        found = json.loads(builds.kubectl("get", "ebs/fleet", "--output=json"))
        assert ready(found) == ("True", "Built"), message(found)
        members = json.loads(builds.kubectl("get", "eb", "--selector=enginebuild.dev/set=fleet", "--output=json"))
        return {member["metadata"]["name"]: member for member in members["items"]}

    before = applied()
    statuses = [member["status"] for member in before.values()]
    assert len({status["artifact"]["digest"] for status in statuses}) == 6
    model_bytes = int(files.run("du", "-sb", hub_as_endpoint).split()[0])
    assert sum(status["metrics"]["downloadedBytes"] for status in statuses) == pytest.approx(model_bytes, rel=0.05)
    assert builds.kubectl("get", "ebs/fleet", "--no-headers").split()[:6] == ["fleet", "6", "0", "6", "0", "True"]
    report = ["enginebuild", "report", "--set=fleet", f"--namespace={builds.namespace}", "--out=-"]
    assert "6 of 6 builds are Ready" in run(*cluster.command(*report))

    after = applied(exclude=[{"layout": "pp2"}])
    assert {name: after[name] for name in after if "pp2" not in name} == {
        name: member for name, member in before.items() if "pp2" not in name
    }
    builds.kubectl("wait", "--for=delete", "eb/fleet-pp2-fp16", "eb/fleet-pp2-bf16", f"--timeout={TIMEOUT}s")
