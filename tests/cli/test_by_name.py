"""`report`, `pull` and `export deployment` with a build's name. Reading a workspace is tested on the cluster."""

import json

import pytest
import yaml

from hack.servers.registry import login
from hack.servers.s3 import BUCKET
from tests.support.attempts import TINY
from tests.support.cli import artifact_folder, enginebuild, run_build
from tests.support.cluster_cli import ENDED
from tests.support.models import write_model

INPUTS = {"specKey": "k", "prepareImage": "builder", "stageImage": "builder", "workspaceClaim": "work"}
ATTEMPT = ENDED | {"inputs": INPUTS, "job": {"role": "launcher", "name": "b-1", "state": "Running"}}
ATTEMPT["job"]["requestedAt"] = ENDED["startedAt"]


@pytest.fixture
def publish(build, tmp_path, monkeypatch, s3, registry):
    """Builds a model here, and gives the cluster's build that spec and status."""
    for name, value in (s3.environment | login(tmp_path, registry.host)).items():
        monkeypatch.setenv(name, value)
    oci = {"repository": f"{registry.host}/{build.space.name}", "plainHttp": True}
    targets = {
        "s3": {"s3": {"uri": f"s3://{BUCKET}/by-name"}},
        "oci": {"oci": oci},
        "image": {"oci": oci | {"image": {}}},
    }

    def publish(kind, seed=0):
        write_model(tmp_path / "model", seed=seed, **TINY)
        status = run_build(tmp_path, output="PyTorchCheckpoint", publish=targets[kind])
        build.space.edit(build.body, publish=targets[kind])
        build.becomes("Built", artifact=status["artifact"], attempts=[ATTEMPT])
        return status

    return publish


def pod_in(text):
    return next(yaml.safe_load_all(text))["spec"]["template"]["spec"]


def test_a_published_image_is_pulled_and_mounted_without_a_pod(build, publish, tmp_path):
    artifact = (status := publish("image"))["artifact"]
    pulled = build.run("pull", "b", tmp_path / "pulled", "--plain-http", "-o", "json")
    assert json.loads(pulled.stdout) == {"ok": True, "problems": [], "digest": artifact["digest"]}, pulled.stderr
    build.becomes("CacheHit", resolved=status["resolved"] | {"ranks": 2, "gpuProduct": "NVIDIA-H200"})
    pod = pod_in(build.run("export", "deployment", "b", "--plain-http").stdout)
    assert ("--tp_size=2" in pod["containers"][0]["args"], *pod["nodeSelector"].values()) == (True, "NVIDIA-H200")
    assert {"name": "artifact", "image": {"reference": artifact["image"]}} in pod["volumes"]
    assert "initContainers" not in pod
    refused = build.run("export", "deployment", "b", "--plain-http", "--tensor=4")
    assert (refused.returncode, "one of 1, 2" in refused.stderr) == (1, True)
    assert not build.space.list("Pod")

    other, flags = publish("image", seed=1)["artifact"]["uri"], ("--name=b", "--image-volume", "--plain-http")
    refused = enginebuild("export", "deployment", artifact_folder(tmp_path, status), f"--uri={other}", *flags)
    assert (refused.returncode, "--uri" in refused.stderr, refused.stdout) == (1, True, "")
    plain = publish("oci")["artifact"]["uri"]
    assert (
        "no image"
        in enginebuild("export", "deployment", artifact_folder(tmp_path, status), f"--uri={plain}", *flags).stderr
    )


def test_after_a_bad_night_the_last_good_artifact_is_exported_with_a_warning(build, publish):
    artifact = publish("s3")["artifact"]
    assert artifact["digest"] in build.run("report", "b", "--out", "-").stdout
    build.becomes("ValidationFailed")
    result = build.run("export", "deployment", "eb/b", "--name=served")
    [pull] = pod_in(result.stdout)["initContainers"]
    assert pull["image"] == "builder"
    assert pull["command"] == ["enginebuild", "pull", artifact["uri"], "/models/served", "--digest", artifact["digest"]]
    assert "b is not Ready (ValidationFailed)" in result.stderr


def test_a_build_without_an_artifact_and_a_name_without_a_build_are_said_plainly(build, tmp_path):
    build.becomes("Converting")
    for command in (("pull", "b", tmp_path), ("export", "deployment", "b"), ("report", "b")):
        result = build.run(*command)
        assert (result.returncode, "b has no artifact: it is Converting" in result.stdout + result.stderr) == (1, True)
    result = build.run("report", "nothing")
    assert (result.returncode, "no file or folder" in result.stderr, "not found" in result.stderr) == (2, True, True)


def test_an_existing_path_keeps_its_meaning(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b").mkdir()
    build.becomes("Converting")
    assert "no artifact: it is" not in build.run("report", "b").stderr
    assert "no artifact: it is" in build.run("report", "eb/b").stderr


def test_a_user_who_may_only_read_builds_is_told_what_is_missing(build, server, tmp_path):
    where = f"--namespace={build.space.name}"
    server.kubectl("create", "serviceaccount", "reader", where)
    server.kubectl("create", "role", "reader", "--verb=get", "--resource=enginebuilds", where)
    server.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={where[12:]}:reader", where)
    token = server.kubectl("create", "token", "reader", where).stdout.strip()
    (limited := tmp_path / "kubeconfig").write_text(server.kubeconfig.read_text().replace(server.token, token))
    artifact = {"digest": "sha256:0", "uri": "pvc://work/artifacts/a", "path": "artifacts/a", "sizeBytes": 1}
    artifact |= {"output": "PyTorchCheckpoint", "validated": True}
    build.becomes("GPUOutOfMemory", "It did not fit.", artifact=artifact, attempts=[ATTEMPT])

    refused = enginebuild("pull", "b", tmp_path / "pulled", "--kubeconfig", limited, where)
    assert (refused.returncode, "may not: create pods, get pods" in refused.stderr) == (2, True), refused.stderr
    page = enginebuild("report", "b", "--out", "-", "--kubeconfig", limited, where)
    assert ("It did not fit." in page.stdout, "only what the status says" in page.stderr) == (True, True), page.stderr
    assert not build.space.list("Pod")
