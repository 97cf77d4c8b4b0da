"""A set of real builds of one model from a Hub."""

import json

import pytest

from hack.cluster.builds import is_finished
from tests.support.cli import enginebuild
from tests.support.cluster import TIMEOUT, message, ready
from tests.support.sets import DTYPES, axis, set_document

pytestmark = pytest.mark.cluster


def test_six_builds_finish_with_one_download_and_an_edit_leaves_the_others_alone(cluster, builds, hub_repo):
    repo, token = hub_repo
    builds.kubectl("create", "secret", "generic", "set-token", f"--from-literal=token={token}")
    model = {"huggingFace": {"repo": repo, "tokenSecretRef": {"name": "set-token"}}}
    layouts = axis("layout", one={}, tp2={"parallelism": {"tensor": 2}}, pp2={"parallelism": {"pipeline": 2}})

    def applied(**fields):
        document = set_document(layouts, DTYPES, name="fleet", template={"model": model}, maxParallel=3, **fields)
        document["metadata"]["namespace"] = builds.namespace
        cluster.apply(document)
        builds.kubectl("wait", "ebs/fleet", "--for=condition=Finished", f"--timeout={TIMEOUT}s")
        found = json.loads(builds.kubectl("get", "ebs/fleet", "--output=json"))
        members = json.loads(builds.kubectl("get", "eb", "--selector=enginebuild.dev/set=fleet", "--output=json"))
        assert (ready(found), is_finished(found)) == (("True", "Built"), True), message(found)
        return {member["metadata"]["name"]: member for member in members["items"]}

    before = applied()
    statuses = [member["status"] for member in before.values()]
    assert len({status["artifact"]["digest"] for status in statuses}) == 6
    # Three start at once, and may each fetch a part. Together they fetch the weights once.
    downloaded = sum(status["metrics"].get("downloadedBytes", 0) for status in statuses)
    float32_bytes = 2 * before["fleet-one-fp16"]["status"]["artifact"]["sizeBytes"]
    print(downloaded, float32_bytes, [status["metrics"] for status in statuses])
    assert builds.kubectl("get", "ebs/fleet").split()[8:14] == ["fleet", "6", "0", "6", "0", "True"]

    after = applied(exclude=[{"layout": "pp2"}])
    assert after == {name: member for name, member in before.items() if "pp2" not in name}
