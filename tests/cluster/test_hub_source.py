"""A model from a Hub that runs in the test's namespace, and wants a token."""

import json

import pytest

from tests.support.cluster import REPO, TOKEN, message, ready

pytestmark = pytest.mark.cluster


@pytest.mark.usefixtures("hub_as_endpoint")
def test_a_gated_model_needs_its_token_which_only_prepare_sees_and_a_doomed_build_fetches_no_weights(builds):
    builds.kubectl("create", "secret", "generic", "hub-token", f"--from-literal=token={TOKEN}")
    builds.apply("anonymous", {"huggingFace": {"repo": REPO}})
    refused = builds.finished("anonymous")
    assert ready(refused) == ("False", "SourceAccessDenied")
    assert "tokenSecretRef" in message(refused)

    model = {"huggingFace": {"repo": REPO, "tokenSecretRef": {"name": "hub-token"}}}
    builds.apply("doomed", model, parallelism={"tensor": 7})
    doomed = builds.finished("doomed")
    assert (ready(doomed), builds.children(doomed, "mpijobs")) == (("False", "InvalidSpec"), [])
    assert doomed["status"]["metrics"]["downloadedBytes"] < 100_000

    builds.apply("gated", model)
    build = builds.built("gated")
    assert len(build["status"]["resolved"]["revision"]) == 40
    assert build["status"]["metrics"]["downloadedBytes"] > 1_000_000
    pods = builds.children(build, "pods")
    sees_secret = {
        pod["metadata"]["labels"]["enginebuild.dev/role"]: '"hub-token"' in json.dumps(pod["spec"]) for pod in pods
    }
    assert sees_secret == {"prepare": True, "launcher": False}
    assert TOKEN not in json.dumps([build, pods])
