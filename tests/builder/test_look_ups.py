"""What a look-up makes of the sources of an attempt. Only prepare runs."""

import json
import os
import shutil

import pytest

from enginebuild_api.protocol.refresh import LookUp
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.pipeline.refresh import look_up
from enginebuild_builder.workspace.digests import Digests
from hack.servers.disk_s3 import disk_s3_server
from hack.servers.hub import hub_server
from tests.support.adapters import lora_spec, write_adapter
from tests.support.attempts import TINY, request_in, unpack_first_release
from tests.support.models import write_model


class Watched:
    """An attempt's sources, and look-ups that follow each other as the operator's do."""

    def __init__(self, folder, run_id=None, **spec):
        self.request, self.seen = request_in(folder, **spec), None
        self.run_id = run_id or self.request.run_id
        self.report = None if run_id else prepare(self.request, lambda _: None)[0]

    def look(self, asked=False):
        question = LookUp(run_id=self.run_id, seen=self.seen, asked=asked)
        self.report = look_up(self.request.replace(run_id="look-up", look_up=question), lambda _: None)
        self.seen = self.report.sighting and self.report.sighting.seen
        return self.report.sighting.result if self.report.sighting else self.report.failure.reason.value

    def twice(self):
        return [self.look(), self.look()]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", **TINY)


@pytest.fixture
def sharded(tmp_path):
    return [write_model(tmp_path / name, seed=seed, files=2, **TINY) for seed, name in enumerate(("model", "new"))]


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files whose digests were asked for."""
    names, digest = [], Digests.of
    monkeypatch.setattr(Digests, "of", lambda self, path, *more: names.append(path.name) or digest(self, path, *more))
    return names


def test_new_weights_are_built_once_they_have_come_to_rest(model, hashed):
    watched = Watched(model.parent)
    assert "model.safetensors" in hashed
    hashed.clear()
    assert watched.look() == "Unchanged"
    for seed in (1, 2):
        write_model(model, seed=seed, **TINY)
        assert watched.look() == "Settling"
    assert not hashed
    assert watched.look() == "Changed"
    assert "model.safetensors" in watched.report.sighting.message


def test_a_request_does_not_wait(model):
    watched = Watched(model.parent)
    write_model(model, seed=1, **TINY)
    assert watched.look(asked=True) == "Changed"


def test_the_same_bytes_written_again_are_hashed_once_and_not_built(model, hashed):
    (model / "README.md").write_text("The first night.")
    watched = Watched(model.parent)
    write_model(model, **TINY)
    (model / "README.md").write_text("The second night.")
    assert watched.twice() == ["Settling", "Unchanged"]
    hashed.clear()
    assert (watched.look(), hashed) == ("Unchanged", [])


def test_new_bytes_with_the_old_size_and_time_are_noticed(model):
    watched, before = Watched(model.parent), (weights := model / "model.safetensors").stat()
    weights.write_bytes(weights.read_bytes()[:-2] + b"\x80\x3e")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert watched.twice() == ["Settling", "Changed"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *(
            (name, False)
            for name in ("README.md", "log.txt", "metrics.json", "a.log", "checkpoint-9/model.safetensors")
        ),
        *((name, True) for name in ("chat_template.jinja", "generation_config.json")),
    ],
)
def test_only_files_that_a_loader_reads_count(model, name, counts):
    watched = Watched(model.parent)
    (model / name).parent.mkdir(exist_ok=True)
    (model / name).write_text("{}")
    assert watched.twice() == (["Settling", "Changed"] if counts else ["Unchanged"] * 2)


def test_a_file_that_is_gone_counts(model):
    (model / "generation_config.json").write_text("{}")
    watched = Watched(model.parent)
    (model / "generation_config.json").unlink()
    assert watched.twice() == ["Settling", "Changed"]


def test_weights_that_are_still_being_written_are_not_built_even_on_request(tmp_path, sharded):
    model, new = sharded
    watched, (first, second) = Watched(tmp_path), sorted(new.glob("*.safetensors"))
    shutil.copy(first, model)
    assert watched.look(asked=True) == "Incomplete"
    (model / second.name).write_bytes(second.read_bytes()[:-100])
    assert [watched.look(asked=True), *watched.twice()] == ["SourceCorrupt"] * 3
    (model / second.name).unlink()
    assert watched.look(asked=True) in ("SourceCorrupt", "SourceNotFound")
    shutil.copy(second, model)
    assert watched.twice() == ["Settling", "Changed"]


def test_a_fine_tune_of_one_shard_is_built_after_the_longer_wait(tmp_path, sharded):
    model, new = sharded
    watched = Watched(tmp_path)
    shutil.copy(max(new.glob("*.safetensors")), model)
    assert watched.twice() == ["Incomplete", "Changed"]


def test_a_retry_leaves_weights_that_have_changed_to_the_look_ups(tmp_path, sharded):
    model, new = sharded
    watched = Watched(tmp_path)

    def retry():
        request = request_in(tmp_path).replace(continues=watched.run_id)
        watched.run_id = request.run_id
        return prepare(request, lambda _: None)[0].failure

    assert retry() is None
    shutil.copy(max(new.glob("*.safetensors")), model)
    assert ((failure := retry()).reason, failure.retryable) == ("SourceCorrupt", False)
    assert watched.twice() == ["Incomplete", "Changed"]


def test_a_symlink_that_is_moved_to_another_folder_counts(tmp_path):
    for seed in (0, 1):
        write_model(tmp_path / f"night-{seed}", seed=seed, **TINY)
    (link := tmp_path / "model").symlink_to("night-0")
    watched = Watched(tmp_path)
    link.unlink()
    link.symlink_to("night-1")
    assert watched.twice() == ["Settling", "Changed"]


@pytest.mark.parametrize("merge", [False, True])
def test_a_new_adapter_counts_and_is_told_from_the_old(model, merge):
    spec = {"lora": lora_spec("adapter", merge=merge), "output": "PyTorchCheckpoint"}
    write_adapter(model.parent / "adapter", model)
    watched = Watched(model.parent, **spec)
    before = watched.report.resolved
    write_adapter(model.parent / "adapter", model, seed=1)
    assert watched.twice() == ["Settling", "Changed"]
    after = Watched(model.parent, **spec).report.resolved
    assert (after.source_digest == before.source_digest, after.adapters_key == before.adapters_key) == (True, False)


def test_a_data_set_counts_by_the_rows_that_are_drawn(model):
    rows = [json.dumps({"text": f"Row number {number} of the set."}) for number in range(6)]
    (data := model.parent / "rows.jsonl").write_text("\n".join(rows))
    watched = Watched(model.parent, validation={"dataset": {"volume": {"claimName": "models", "path": data.name}}})
    data.write_text("\r\n".join(rows))
    assert watched.twice() == ["Settling", "Unchanged"]
    data.write_text("\n".join(rows[1:]))
    assert watched.twice() == ["Settling", "Changed"]


def test_a_source_that_was_missing_or_refused_is_built_once_it_changes(tmp_path):
    missing = Watched(tmp_path)
    assert missing.report.failure.reason == missing.look() == "SourceNotFound"
    write_model(tmp_path / "model", **TINY)
    assert missing.twice() == ["Settling", "Changed"]
    refused = Watched(tmp_path, parallelism={"tensor": 4})
    assert (refused.report.failure.reason, refused.look()) == ("InvalidSpec", "Unchanged")
    write_model(tmp_path / "model")
    assert refused.twice() == ["Settling", "Changed"]


def test_a_branch_counts_by_its_files_and_no_weights_are_downloaded(model, monkeypatch):
    with hub_server({"org/tiny": model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        watched = Watched(model.parent, model={"huggingFace": {"repo": "org/tiny"}})
        assert hub.weight_downloads()
        hub.downloads.clear()
        (model / "README.md").write_text("A new commit.")
        assert watched.twice() == ["Unchanged"] * 2
        write_model(model, seed=1, **TINY)
        assert (watched.twice(), hub.weight_downloads()) == (["Settling", "Changed"], [])


def test_a_prefix_counts_and_is_only_listed_while_it_is_the_same(model, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    with disk_s3_server({f"model/{path.name}": (path.read_bytes(), 0) for path in model.iterdir()}) as server:
        watched = Watched(model.parent, model={"s3": {"uri": "s3://bucket/model", "endpoint": server.url}})
        server.readable = False
        assert watched.twice() == ["Unchanged"] * 2
        server.readable, weights = True, write_model(model, seed=1, **TINY) / "model.safetensors"
        server.objects["model/model.safetensors"] = weights.read_bytes(), 1
        assert watched.twice() == ["Settling", "Changed"]


@pytest.mark.parametrize("run", ["pytorch-0000000a-1", "ranks-0000000b-1", "dit-0000000c-1"])
def test_an_upgrade_changes_nothing_of_what_the_first_release_built(tmp_path, run):
    spec = json.loads((unpack_first_release(tmp_path) / "specs.json").read_text())[run]
    watched = Watched(tmp_path, run, **spec)
    assert (watched.look(asked=True), watched.look()) == ("Unchanged", "Unchanged")


def test_new_weights_under_a_build_of_the_first_release_count(tmp_path):
    spec = json.loads((unpack_first_release(tmp_path) / "specs.json").read_text())[run := "pytorch-0000000a-1"]
    weights = tmp_path / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\x80\x3e")
    assert Watched(tmp_path, run, **spec).twice() == ["Settling", "Changed"]
