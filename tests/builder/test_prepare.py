"""Prepare, from a volume and from a Hub server on loopback."""

import json
from pathlib import Path

import certifi
import pytest

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.request import EXTRA_CA_ENV
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.transport import hub_faults
from hack.servers.hub import hub_server
from tests.support.cli import resource
from tests.support.models import write_model
from tests.support.tls import private_ca

REPO = "org/tiny"
FROM_HUB = {"huggingFace": {"repo": REPO}}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "volume" / "model", files=2)


@pytest.fixture
def run(tmp_path, model):
    def run(show=lambda _: None, **spec):
        request = local_request(parse_build(resource(**spec)).spec, tmp_path / "workspace", {"models": model.parent})
        return prepare(request, show)

    return run


@pytest.fixture(autouse=True)
def _no_token_and_no_waiting(monkeypatch):
    monkeypatch.setattr(hub_faults, "RETRY_DELAYS", (0, 0))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", "/nonexistent")


@pytest.fixture
def hub(model, monkeypatch):
    with hub_server({REPO: model}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def assert_fails(outcome, reason, *words):
    report, job = outcome
    assert (job, report.outcome, report.failure.reason) == (None, "Failed", reason), report.failure
    for word in words:
        assert word in report.failure.text()


def assert_same_files(job, model):
    for name in job.inputs["spec.model"].files:
        assert (model / name).read_bytes() == (Path(job.source_dir) / name).read_bytes()


def test_only_the_needed_files_are_downloaded_once_with_progress(run, hub, model):
    for name in ("pytorch_model.bin", "consolidated.safetensors", "modeling.py"):
        (model / name).write_text("not needed")
    shown = []
    report, job = run(shown.append, model=FROM_HUB)
    assert report.resolved.revision == hub.commit(REPO)
    assert {name for name, _ in hub.downloads} == {
        *("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json"),
        *("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    }
    assert_same_files(job, model)
    assert report.metrics.downloaded_bytes == sum(
        (model / name).stat().st_size for name in job.inputs["spec.model"].files
    )
    assert shown[-1].done == shown[-1].total > 0
    assert run(model=FROM_HUB)[0].metrics.downloaded_bytes == 0


def test_the_same_files_have_one_key_from_either_source(run, hub):
    assert run(model={"huggingFace": {"repo": REPO, "revision": "refs/pr/1"}})[1].key == run()[1].key


def test_a_bad_layout_downloads_nothing_but_the_config(run, hub):
    assert_fails(run(model=FROM_HUB, parallelism={"tensor": 3}), Reason.INVALID_SPEC, "spec.parallelism.tensor", "TP2")
    assert hub.downloads == [("config.json", 0)]


def test_an_engine_without_the_library_fails_before_any_request(run, hub):
    outcome = run(model=FROM_HUB, output="TensorRTEngine")
    assert_fails(outcome, Reason.VERSION_MISMATCH, "TensorRTCheckpoint", "PyTorchCheckpoint")
    assert hub.downloads == []


def test_a_download_goes_on_after_each_broken_connection(run, hub, model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.cut_after, hub.statuses = 200_000, [503, 502]
    assert_same_files(run(model=FROM_HUB)[1], model)
    starts = [start for name, start in hub.weight_downloads() if "00001" in name]
    assert starts == list(range(0, (model / "model-00001-of-00002.safetensors").stat().st_size, 200_000))


@pytest.mark.parametrize("left", ["", "/.cache/huggingface/download/name.incomplete"], ids=["a file", "a folder"])
def test_a_later_run_resumes_file_by_file_and_clears_what_a_kill_left(run, hub, model, left):
    name = "model-00001-of-00002.safetensors"
    folder = Path(run(model=FROM_HUB)[1].source_dir)
    whole = set(folder.rglob("*"))
    (folder / name).unlink()
    (part := folder / f".{name}.part{left}").parent.mkdir(parents=True, exist_ok=True)
    part.write_bytes(bytes(1000))
    hub.downloads.clear()
    assert_same_files(run(model=FROM_HUB)[1], model)
    assert (hub.weight_downloads(), set(folder.rglob("*"))) == ([(name, 0)], whole)


def test_a_damaged_download_is_replaced(run, hub, model):
    folder = Path(run(model=FROM_HUB)[1].source_dir)
    for name in ("model-00002-of-00002.safetensors", "tokenizer.json"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-1] + b"x")
    assert_same_files(run(model=FROM_HUB)[1], model)


def test_wrong_bytes_from_the_server_are_refused(run, hub):
    hub.garble = True
    assert_fails(run(model=FROM_HUB), Reason.SOURCE_CORRUPT, "does not match its digest")


def test_a_gated_model_needs_the_right_token(run, hub, monkeypatch, tmp_path):
    hub.token = "hf_right"
    assert_fails(run(model=FROM_HUB), Reason.SOURCE_ACCESS_DENIED, "tokenSecretRef")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    report, _ = outcome = run(model=FROM_HUB)
    assert_fails(outcome, Reason.SOURCE_ACCESS_DENIED, "is valid")
    assert "hf_wrong" not in report.encode()
    monkeypatch.setenv("HF_TOKEN", "hf_right\n")
    assert run(model=FROM_HUB)[0].outcome == "Prepared"
    assert not [path for path in (tmp_path / "workspace").rglob("*.json") if "hf_right" in path.read_text()]


def test_what_the_hub_lacks_is_named(run, hub):
    assert_fails(run(model={"huggingFace": {"repo": "org/none"}}), Reason.SOURCE_NOT_FOUND, "huggingFace.repo")
    source = {"huggingFace": {"repo": REPO, "revision": "v9"}}
    assert_fails(run(model=source), Reason.SOURCE_NOT_FOUND, "huggingFace.revision", "v9")
    hub.statuses = [503] * 3
    assert_fails(run(model=FROM_HUB), Reason.SOURCE_NOT_FOUND, "HTTP 503", "proxy")


def test_a_proxy_is_used(run, hub, monkeypatch):
    """The server takes a proxy's absolute addresses too, and nothing listens at the endpoint."""
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", hub.url)
    assert run(model=FROM_HUB)[0].outcome == "Prepared"


def test_a_mirror_with_a_private_ca(run, model, monkeypatch, tmp_path):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):  # Prepare sets them, and this puts them back.
        monkeypatch.setenv(name, certifi.where())
    tls, certificate = private_ca(tmp_path)
    with hub_server({REPO: model}, tls=tls) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        assert_fails(run(model=FROM_HUB), Reason.SOURCE_NOT_FOUND, "CERTIFICATE_VERIFY_FAILED")
        monkeypatch.setenv(EXTRA_CA_ENV, str(certificate))
        assert run(model=FROM_HUB)[0].outcome == "Prepared"


def test_a_volume_is_read_in_place_and_a_change_gives_a_new_key(run, model):
    job = run()[1]
    assert job.source_dir == str(model)
    assert run()[1].key == job.key
    with (model / "model-00001-of-00002.safetensors").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"\1\1")
    assert run()[1].key != job.key


def test_faults_on_a_volume(run, model):
    assert_fails(run(model={"volume": {"claimName": "other"}}), Reason.SOURCE_NOT_FOUND, "--volume other=DIR")
    assert_fails(run(model={"volume": {"claimName": "models", "path": "x"}}), Reason.SOURCE_NOT_FOUND, "volume.path")
    assert_fails(run(model={"volume": {"claimName": "models"}}), Reason.SOURCE_NOT_FOUND, "no config.json")
    weights = model / "model-00002-of-00002.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    assert_fails(run(), Reason.SOURCE_CORRUPT, weights.name)
    weights.unlink()
    assert_fails(run(), Reason.SOURCE_NOT_FOUND, weights.name)
    (model / "config.json").write_text(json.dumps({"architectures": ["BertModel"]}))
    assert_fails(run(), Reason.UNSUPPORTED_MODEL, "BertModel")
    (model / "config.json").write_text("{")
    assert_fails(run(), Reason.SOURCE_CORRUPT, "config.json")


def test_links_may_not_leave_the_volume(run, model, tmp_path):
    tokenizer = model / "tokenizer.json"
    tokenizer.symlink_to(tokenizer.rename(model.parent / "blob"))
    assert run()[0].outcome == "Prepared"
    tokenizer.unlink()
    tokenizer.symlink_to((model.parent / "blob").rename(tmp_path / "outside"))
    assert_fails(run(), Reason.SOURCE_ACCESS_DENIED, "tokenizer.json", "leaves the volume")
