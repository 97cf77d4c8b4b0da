"""Nothing made from a source that changed while it was read is kept, even if the change is undone."""

import os
import shutil
import time
from contextlib import contextmanager
from functools import partial

import pytest

from enginebuild_api.errors import BuildError
from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import Fetched
from enginebuild_builder.inputs.sources.volume import VolumeFiles
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.workspace import digests, unchanged
from enginebuild_builder.workspace.digests import Digests
from tests.support.attempts import TINY, build_in, ran, request_in
from tests.support.models import model_config, write_model

WEIGHTS = "model.safetensors"


@contextmanager
def swapped(one, other):
    def swap():
        kept = one.rename(other.with_name("kept"))
        other.rename(one)
        kept.rename(other)

    swap()
    yield
    swap()


@contextmanager
def rewritten(path, other):
    data, status = path.read_bytes(), path.stat()
    path.write_bytes(other.read_bytes())
    yield
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextmanager
def relinked(link, target):
    before = link.readlink()
    link.unlink()
    link.symlink_to(target)
    yield
    link.unlink()
    link.symlink_to(before)


@contextmanager
def swapped_and_written_to(one, other):
    """The new file hides the rename in the folder's own times."""
    with swapped(one, other):
        time.sleep(0.5)
        yield
    (one / "notes").touch()


@contextmanager
def present(path):
    path.touch()
    time.sleep(0.5)
    yield
    path.unlink()


CHANGES = {
    "file replaced": lambda at: swapped(at / "a/model/plain", at / "b/model/plain"),
    "file rewritten, with its time put back": lambda at: rewritten(at / "a/model/plain", at / "b/model/plain"),
    "folder swapped": lambda at: swapped(at / "a/model", at / "b/model"),
    "folder above swapped": lambda at: swapped(at / "a", at / "b"),
    "folder swapped, then written to": lambda at: swapped_and_written_to(at / "a/model", at / "b/model"),
    "link led elsewhere": lambda at: relinked(at / "a/model/linked", at / "b/blobs/blob"),
    "link's file replaced": lambda at: swapped(at / "a/blobs/blob", at / "b/blobs/blob"),
    "link's folder swapped": lambda at: swapped(at / "a/blobs", at / "b/blobs"),
    "link behind a link led elsewhere": lambda at: relinked(at / "a/current", at / "b/blobs"),
    "a file that loaders prefer came and went": lambda at: present(at / "a/model" / WEIGHTS),
}


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(unchanged, "POLL_SECONDS", 0.02)
    for name in "ab":
        for file in (tmp_path / name / "model/plain", tmp_path / name / "blobs/blob"):
            file.parent.mkdir(parents=True)
            file.write_text(name)
        (tmp_path / name / "current").symlink_to("blobs")
        (tmp_path / name / "model/linked").symlink_to("../current/blob")
    notes, folder, names = Digests(tmp_path / "digests"), tmp_path / "a/model", ["linked", "plain"]
    fetched = Fetched(folder=str(folder), files=names, digest=files_digest(notes.of_all(folder, names)), sought=[])
    return partial(unchanged.unchanged, {"spec.lora.adapters[1]": fetched}, notes)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_is_undone_is_seen_and_then_forgotten(tmp_path, watch, change):
    with pytest.raises(BuildError, match=r"spec.lora.adapters\[1\]: its files changed"), watch():  # noqa: SIM117
        with CHANGES[change](tmp_path):
            pass
    with watch():
        pass


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_a_stage_keeps_it_from_starting(tmp_path, watch, change):
    with CHANGES[change](tmp_path), pytest.raises(BuildError), watch():
        pytest.fail("it started")


def test_a_change_explains_the_failure_that_it_causes(tmp_path, watch):
    with pytest.raises(BuildError, match="changed"), watch():
        (tmp_path / "a/model/plain").rename(tmp_path / "gone").with_name("missing").read_text()


def test_other_work_on_the_volume_is_no_change(tmp_path, watch):
    with watch():
        for folder in ("a/model", "a/blobs", "a", "."):
            (tmp_path / folder / "train.log").write_text("step 1")
            (tmp_path / folder / "checkpoint-2").mkdir()
            (tmp_path / folder).touch()
        time.sleep(0.1)


@pytest.fixture
def models(tmp_path):
    return write_model(tmp_path / "model", **TINY), write_model(tmp_path / "other", seed=1, **TINY)


def assert_refused(report):
    assert (report.failure.reason, report.failure.retryable) == ("SourceCorrupt", True), report.failure
    assert "its files changed" in report.failure.text()
    assert not report.validation or report.validation.result == "Skipped"


def test_a_conversion_of_other_weights_is_not_kept(tmp_path, models):
    assert_refused(build_in(tmp_path, {"convert": partial(swapped, *models)}))
    report = build_in(tmp_path)
    assert ran(report) == ("Built", ["convert"])
    shutil.rmtree(tmp_path / "workspace")
    assert build_in(tmp_path).artifact.digest == report.artifact.digest


def test_references_from_other_weights_are_not_kept(tmp_path, models):
    spec = {"output": "PyTorchCheckpoint", "validation": {}}
    assert_refused(build_in(tmp_path, {"validate": partial(swapped, *(each / WEIGHTS for each in models))}, **spec))
    assert not list(tmp_path.glob("workspace/references/*"))
    assert ran(build_in(tmp_path, **spec)) == ("Built", ["validate"])
    assert list(tmp_path.glob("workspace/references/*"))


@pytest.mark.full
def test_a_pass_of_other_files_than_the_artifacts_is_not_kept(tmp_path, models):
    def around():
        [weights] = tmp_path.glob(f"workspace/staging/*/artifact/{WEIGHTS}")
        return swapped(weights, shutil.copy(weights, tmp_path / "copy"))

    report = build_in(tmp_path, {"validate": around}, output="PyTorchCheckpoint", validation={})
    assert report.failure.text().startswith("The artifact: its files changed")
    assert not report.failure.field
    assert not list(tmp_path.glob("workspace/staging/*/validate*"))


def test_a_config_that_was_another_when_prepare_parsed_it_is_refused(tmp_path, models, monkeypatch):
    other, read = write_model(tmp_path / "odd", rope_theta=7.0, **TINY), VolumeFiles.read

    def read_other(self, name):
        with swapped(models[0] / name, other / name):
            return read(self, name)

    monkeypatch.setattr(VolumeFiles, "read", read_other)
    assert_refused(prepare(request_in(tmp_path), lambda _: None)[0])


def test_a_source_with_new_inodes_in_the_next_pod_is_the_same(tmp_path, models):
    def mount_again():
        shutil.copytree(models[0].rename(tmp_path / "before"), models[0])

    assert ran(build_in(tmp_path, {"start": mount_again})) == ("Built", ["convert"])


def test_preparing_the_same_random_model_does_not_disturb_its_build(tmp_path):
    spec = {"model": {"config": model_config(**TINY)}}

    @contextmanager
    def another():
        assert prepare(request_in(tmp_path, output="PyTorchCheckpoint", **spec), lambda _: None)[1]
        yield

    assert ran(build_in(tmp_path, {"convert": another}, **spec)) == ("Built", ["convert"])


def test_no_file_at_rest_is_hashed_twice(tmp_path, models, monkeypatch):
    hashed, sha256 = [], digests.sha256_of_open
    monkeypatch.setattr(digests, "sha256_of_open", lambda file: hashed.append(file.name) or sha256(file))
    assert [build_in(tmp_path).outcome for _ in range(2)] == ["Built", "CacheHit"]
    assert str(models[0] / WEIGHTS) in hashed
    assert len(hashed) == len(set(hashed))
    assert not [name for name in hashed if "/artifacts/" in name]
