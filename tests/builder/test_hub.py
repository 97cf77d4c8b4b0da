"""The Hub's own client and Xet, against a Hub on loopback."""

import hashlib
import json
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from email.utils import formatdate

import pytest
from huggingface_hub import constants

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.request import EXTRA_CA_ENV, REQUEST_ENV
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.system import progress
from enginebuild_builder.transport import hub_repo
from hack.servers.hub import hub_server
from tests.support.cli import resource
from tests.support.models import write_model
from tests.support.tls import private_ca

REPO, WEIGHTS, NESTED = "org/tiny", "model.safetensors", "sub/folder/notes.json"
FROM_HUB = {"huggingFace": {"repo": REPO}}
XET_PATHS = ("/xet/token", "/xet/v1/reconstructions", "/xet/v2/reconstructions", "/xet/xorbs")
FILES = {WEIGHTS: random.Random(0).randbytes(300_000), NESTED: b"{}", "empty": b""}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name, data in FILES.items():
        (path := tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", "/nonexistent")
    with hub_server({REPO: tmp_path / "repo", f"datasets/{REPO}": tmp_path / "repo"}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture
def slept(monkeypatch):
    """Sleeping moves the clock, the server's too, and takes no time."""
    seconds, now = [], time.monotonic
    monkeypatch.setattr(time, "sleep", seconds.append)
    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(seconds))
    return seconds


@pytest.fixture
def open_source(tmp_path, hub):
    def open_source(field="spec.model", show=lambda _: None):
        spec = parse_build(resource(model=FROM_HUB, validation={"dataset": FROM_HUB})).spec
        return Sources(local_request(spec, tmp_path / "workspace", {}), show).open(field)

    return open_source


def assert_fetched(source, names=tuple(FILES)):
    source.fetch(names)
    assert {name: (source.folder(names) / name).read_bytes() for name in names} == {name: FILES[name] for name in names}


def test_files_in_folders_arrive_with_their_digests_and_progress(open_source):
    source = open_source(show=(shown := []).append)
    assert_fetched(source)
    assert source.digests(list(FILES)) == {name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()}
    assert shown[-1].done == shown[-1].total == sum(map(len, FILES.values()))


def test_a_download_of_the_first_release_is_used(open_source, hub, tmp_path):
    (listed,) = [entry for entry in hub.tree(REPO) if entry["path"] == WEIGHTS]
    (folder := tmp_path / "workspace/sources" / key_of({WEIGHTS: listed["oid"]})).mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(FILES[WEIGHTS])
    assert_fetched(open_source(), [WEIGHTS])
    assert hub.downloads == []


@pytest.mark.parametrize("use", ["fetch", "digests"])
@pytest.mark.parametrize("token", ["", "hf_wrong"])
def test_gated_files_that_another_build_fetched_need_access(open_source, hub, monkeypatch, use, token):
    hub.token = "hf_right"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert_fetched(open_source("spec.validation.dataset"), [WEIGHTS])
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(BuildError, match=r"spec\.validation\.dataset\.huggingFace\.tokenSecretRef") as caught:
        getattr(open_source("spec.validation.dataset"), use)([WEIGHTS])
    assert caught.value.reason is Reason.SOURCE_ACCESS_DENIED


@pytest.mark.parametrize("path", ["/revision/", "/tree/", "/resolve/"])
@pytest.mark.parametrize("header", ["RateLimit", "seconds", "date", "none"])
def test_a_rate_limit_is_waited_out_in_sight(open_source, hub, slept, path, header):
    headers = {
        "RateLimit": {"RateLimit": '"api";r=0;t=280'},
        "seconds": {"Retry-After": "280"},
        "date": {"Retry-After": formatdate(time.time() + 300, usegmt=True)},
    }
    hub.rate_limit = (path, headers.get(header, {}), time.monotonic() + 280)
    assert_fetched(open_source(show=(shown := []).append), [WEIGHTS])
    assert any("rate limit" in each.message for each in shown)
    assert sum(slept) <= 301
    assert sum(path in asked for asked, _ in hub.requests) <= (13 if header == "none" else 3)


def test_a_rate_limit_beyond_the_bound_is_named_at_once(open_source, hub, slept):
    hub.rate_limit = ("/resolve/", {"Retry-After": "86400"}, float("inf"))
    with pytest.raises(BuildError, match=r"rate limit.*tokenSecretRef") as caught:
        assert_fetched(open_source())
    assert (caught.value.retryable, slept) == (True, [])


def test_a_file_too_large_for_one_answer_comes_in_ranges_from_a_mirror_without_xet(
    open_source, hub, monkeypatch, slept
):
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", 100_000)
    monkeypatch.setattr(hub_repo, "RANGE_BYTES", 80_000)
    hub.honour_ranges = False
    with pytest.raises(BuildError, match="Check the mirror"):
        assert_fetched(open_source())
    hub.honour_ranges, hub.largest_answer, hub.cut_after = True, 100_000, 70_000
    assert_fetched(open_source())


@pytest.mark.parametrize("again", ["the same bytes", "other bytes"])
def test_a_file_that_is_sent_again_from_its_start_is_checked_again(open_source, hub, monkeypatch, slept, again):
    """The right bytes are hashed as they arrive. Then the connection breaks, and the server ignores the range."""
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100_000)
    monkeypatch.setattr(progress, "_INTERVAL_SECONDS", 0)
    seen, sends = threading.Event(), []

    def send(connection, file, *_):
        sends.append(data := file.read())
        if len(sends) == 1:
            connection.sendall(data[:200_000])
            seen.wait(300)
        else:
            connection.sendall(data if again == "the same bytes" else bytes(9) + data[9:])

    monkeypatch.setattr(socket.socket, "sendfile", send)
    hub.honour_ranges = False
    source = open_source(show=lambda shown: shown.done == 200_000 and seen.set())
    with pytest.raises(BuildError, match="does not match") if again == "other bytes" else nullcontext():
        assert_fetched(source, [WEIGHTS])
    assert seen.is_set()


def test_a_silent_mirror_does_not_hang_a_listing(open_source, hub, monkeypatch, slept):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        repo = hub_repo.HubRepo("f", parse_build(resource(model=FROM_HUB)).spec.model.hugging_face, False)
        with pytest.raises(BuildError, match="Timeout"):
            repo.faults.patiently(lambda: repo.files("0" * 40), lambda _: None)


def start_prepare(tmp_path, python, **variables):
    """As in its pod: an empty HOME, and none of our variables."""
    request = local_request(parse_build(resource(model=FROM_HUB)).spec, tmp_path / "workspace", {})
    variables |= {REQUEST_ENV: request.as_env_value(), "ENGINEBUILD_TERMINATION_LOG": tmp_path / "report"}
    (tmp_path / "home").mkdir()
    words = [f"{name}={value}" for name, value in (variables | {"HOME": tmp_path / "home"}).items()]
    command = ["env", "-i", *words, python, "-m", "enginebuild_builder", "prepare"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("environment", ["main", "compat"])
def test_xet_brings_a_large_file_through_a_private_ca_and_nothing_is_reported(tmp_path, pytestconfig, environment):
    model, (tls, certificate) = write_model(tmp_path / "model"), private_ca(tmp_path)
    dev = [pytestconfig.rootpath / "dev", "exec-compat", "python", "-c", "import sys; print(sys.executable)"]
    python = sys.executable if environment == "main" else subprocess.check_output(dev, text=True).strip()
    with hub_server({REPO: model}, token="hf_madeup", tls=tls) as hub:
        hub.xet, hub.largest_answer = True, (model / WEIGHTS).stat().st_size - 1
        variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, EXTRA_CA_ENV: certificate}
        log = start_prepare(tmp_path, python, **variables).communicate()[0]
    assert json.loads((tmp_path / "report").read_text())["outcome"] == "Prepared", log
    assert next(tmp_path.glob(f"workspace/sources/*/{WEIGHTS}")).read_bytes() == (model / WEIGHTS).read_bytes()
    assert all(line.startswith("enginebuild-progress") for line in log.splitlines()[:-1]), log
    assert not [path for path, _ in hub.requests if REPO not in path and not path.startswith(XET_PATHS)]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hf_madeup" in path.read_bytes()]


def test_a_signal_ends_prepare_in_the_middle_of_a_file(tmp_path, monkeypatch):
    stalled, over, send = threading.Event(), threading.Event(), socket.socket.sendfile

    def stall(connection, file, *span):
        if file.name.endswith(WEIGHTS):
            stalled.set()
            return over.wait()
        return send(connection, file, *span)

    monkeypatch.setattr(socket.socket, "sendfile", stall)
    with hub_server({REPO: write_model(tmp_path / "model")}) as hub:
        process = start_prepare(tmp_path, sys.executable, HF_ENDPOINT=hub.url, HF_HUB_DOWNLOAD_TIMEOUT=3600)
        try:
            assert stalled.wait(300)
            process.terminate()
            process.communicate(timeout=300)
        finally:
            over.set()
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("workspace/sources/*/.*.part"))
