"""Publishing to, pulling from and reading sources in real servers."""

import filecmp
import hashlib
import json
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from hack.servers.registry import CREDENTIALS, login, registry_server
from hack.servers.s3 import BUCKET, s3_server
from tests.support.cli import artifact_folder, enginebuild, ready, run_build
from tests.support.models import write_model
from tests.support.relay import relay

# Its shard is uploaded in several parts.
LARGE = {"vocab_size": 40_000}


def to_registry(host, name="team/models"):
    return {"oci": {"repository": f"{host}/{name}", "tag": "v1", "plainHttp": True}}


def pull(uri, folder, *flags, env=None):
    result = enginebuild("pull", uri, folder, "--plain-http", "-o", "json", *flags, env=env)
    answer = json.loads(result.stdout)
    assert result.returncode == (0 if answer["ok"] else 1)
    return " ".join(answer["problems"])


def assert_same(first, second):
    names = sorted(path.name for path in first.iterdir())
    assert sorted(path.name for path in second.iterdir()) == names
    assert filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


def stages(status):
    return list(status["metrics"]["stageSeconds"])


@contextmanager
def killing_relay(process, port, after_bytes):
    """Passes connections on to a server, and kills the server once it has been sent that much. Yields its own port."""
    sent = [0]

    def count(size):
        sent[0] += size
        if sent[0] > after_bytes:
            process.kill()

    with relay(port, on_sent=count) as own_port:
        yield own_port
    assert process.wait(10) < 0


def test_a_round_trip_through_s3(tmp_path, s3):
    write_model(tmp_path / "model", **LARGE)
    target = {"s3": {"uri": f"s3://{BUCKET}/a b/"}}
    refused = run_build(tmp_path, env=s3.environment | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, publish=target)
    assert (ready(refused)["reason"], refused["diagnosis"]["retryable"]) == ("PublishFailed", False)
    assert "credentials" in ready(refused)["message"]
    assert refused["artifact"]["uri"].startswith("file://")

    status = run_build(tmp_path, env=s3.environment, publish=target)
    uri, stored = status["artifact"]["uri"], artifact_folder(tmp_path, status)
    assert stages(status) == ["prepare", "publish"]
    assert uri.startswith(f"s3://{BUCKET}/a b/")
    s3.rclone("copy", uri.replace("://", ":"), tmp_path / "rclone")
    assert_same(stored, tmp_path / "rclone")
    assert not pull(uri, tmp_path / "pulled", "--digest", status["artifact"]["digest"], env=s3.environment)
    assert_same(stored, tmp_path / "pulled")

    (tmp_path / "rclone/config.json").write_text((stored / "config.json").read_text().replace("1", "2"))
    s3.rclone("copy", tmp_path / "rclone", uri.replace("://", ":"))
    assert "config.json does not match" in pull(uri, tmp_path / "tampered", env=s3.environment)
    assert not (tmp_path / "tampered/manifest.json").exists()


def test_a_model_in_s3_behind_several_pages_of_listing(tmp_path, s3):
    model = write_model(tmp_path / "model", files=2)
    for number in range(1001):
        (model / f"a-note-{number}.log").touch()
    s3.rclone("copy", "--transfers=16", "--no-check-dest", "--s3-no-head", model, f"s3:{BUCKET}/models/tiny")
    source = {"s3": {"uri": f"s3://{BUCKET}/models/tiny"}}
    status = run_build(tmp_path, env=s3.environment, model=source)
    assert (ready(status)["reason"], status["metrics"]["downloadedBytes"] > 0) == ("Built", True)
    assert run_build(tmp_path)["artifact"] == status["artifact"]

    tokenizer = next(tmp_path.glob("workspace/sources/*/tokenizer.json"))
    tokenizer.write_bytes(tokenizer.read_bytes()[:-1] + b" ")
    again = run_build(tmp_path, env=s3.environment, model=source)
    assert (ready(again)["reason"], again["metrics"]["downloadedBytes"]) == ("CacheHit", tokenizer.stat().st_size)

    wrong = s3.environment | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    assert ready(run_build(tmp_path, env=wrong, model=source))["reason"] == "SourceAccessDenied"
    missing = {"s3": {"uri": f"s3://{BUCKET}/models/tin"}}
    assert ready(run_build(tmp_path, env=s3.environment, model=missing))["reason"] == "SourceNotFound"


def test_a_round_trip_through_a_registry(tmp_path, registry):
    write_model(tmp_path / "model")
    refused = run_build(tmp_path, env=login(tmp_path, registry.host, "wrong"), publish=to_registry(registry.host))
    assert (ready(refused)["reason"], refused["diagnosis"]["retryable"]) == ("PublishFailed", False)

    env = login(tmp_path, registry.host)
    status = run_build(tmp_path, env=env, publish=to_registry(registry.host))
    stored = artifact_folder(tmp_path, status)
    assert stages(status) == ["prepare", "publish"]
    with httpx.Client(base_url=f"http://{registry.host}/v2/team/models", auth=CREDENTIALS) as http:
        answer = http.get("manifests/v1", headers={"Accept": "application/vnd.oci.image.manifest.v1+json"})
        assert status["artifact"]["uri"].endswith(f"/team/models@sha256:{hashlib.sha256(answer.content).hexdigest()}")
        assert answer.json()["annotations"]["dev.enginebuild.digest"] == status["artifact"]["digest"]
        layers = {layer["annotations"]["org.opencontainers.image.title"]: layer for layer in answer.json()["layers"]}
        assert {name: http.get(f"blobs/{layer['digest']}").content for name, layer in layers.items()} == {
            path.name: path.read_bytes() for path in stored.iterdir()
        }
    for number, uri in enumerate([status["artifact"]["uri"], f"oci://{registry.host}/team/models:v1"]):
        assert not pull(uri, tmp_path / f"pulled-{number}", env=env)
        assert_same(stored, tmp_path / f"pulled-{number}")

    uploads = registry.log.read_text().count("/blobs/uploads/")
    assert run_build(tmp_path, env=env, publish=to_registry(registry.host))["artifact"] == status["artifact"]
    assert registry.log.read_text().count("/blobs/uploads/") == uploads > 0


def test_a_registry_killed_during_an_upload(tmp_path):
    write_model(tmp_path / "model", **LARGE)
    with registry_server(tmp_path) as server, killing_relay(server.process, server.port, 20 << 20) as port:
        host = f"127.0.0.1:{port}"
        failed = run_build(tmp_path, env=login(tmp_path, host), publish=to_registry(host))
    assert (ready(failed)["reason"], failed["diagnosis"]["retryable"]) == ("PublishFailed", True)
    with registry_server(tmp_path) as server:
        env, uri = login(tmp_path, server.host), f"oci://{server.host}/team/models:v1"
        assert "not found" in pull(uri, tmp_path / "pulled", env=env)
        assert stages(run_build(tmp_path, env=env, publish=to_registry(server.host))) == ["prepare", "publish"]
        assert not pull(uri, tmp_path / "pulled", env=env)


@pytest.mark.full
def test_s3_killed_during_an_upload(tmp_path):
    write_model(tmp_path / "model", **LARGE)
    (data := tmp_path / "data").mkdir()
    target = {"s3": {"uri": f"s3://{BUCKET}/out"}}
    with s3_server(data) as server, killing_relay(server.process, httpx.URL(server.url).port, 20 << 20) as port:
        env = server.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_MAX_ATTEMPTS": "2"}
        failed = run_build(tmp_path, env=env, publish=target)
    assert (ready(failed)["reason"], failed["diagnosis"]["retryable"]) == ("PublishFailed", True)
    with s3_server(data) as server:
        assert "manifest.json" not in server.rclone("lsf", "--recursive", f"s3:{BUCKET}").stdout
        status = run_build(tmp_path, env=server.environment, publish=target)
        assert stages(status) == ["prepare", "publish"]
        assert not pull(status["artifact"]["uri"], tmp_path / "pulled", env=server.environment)


def test_pull_writes_nothing_outside_its_folder_and_overwrites_nothing_else(tmp_path):
    write_model(tmp_path / "model")
    status = run_build(tmp_path)
    uri, stored, target = status["artifact"]["uri"], artifact_folder(tmp_path, status), tmp_path / "in/pulled"
    assert "not sha256:0" in pull(uri, target, "--digest", "sha256:0")
    assert not pull(uri, target)
    (target / "config.json").write_text("damaged")
    assert not pull(uri, target)
    assert_same(stored, target)

    (target / "notes.txt").write_text("mine")
    assert "notes.txt" in pull(uri, target)
    (target / "config.json").unlink()
    (target / "config.json").symlink_to((target / "notes.txt").rename(tmp_path / "notes.txt"))
    assert "config.json" in pull(uri, target)
    assert (tmp_path / "notes.txt").read_text() == "mine"

    manifest = json.loads((stored / "manifest.json").read_text())
    for path in ("../escaped", str(tmp_path / "escaped")):
        manifest["files"][0]["path"] = path
        (stored / "manifest.json").write_text(json.dumps(manifest))
        assert "not a file inside the artifact" in pull(uri, tmp_path / "other")
    assert not (tmp_path / "escaped").exists()
    assert enginebuild("pull", "ftp://a/b", target).returncode == 2


def test_pulling_needs_none_of_the_builders_libraries():
    libraries = {"filelock", "httpx", "huggingface_hub", "numpy", "torch"}
    modules = "enginebuild_builder.transport.pull, enginebuild_builder.transport.s3"
    script = f"import sys, {modules}; print(*{libraries} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).split()
