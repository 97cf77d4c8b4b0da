"""A stored artifact, pass or finished stage counts only for the files, and the gate, that it was made with."""

import json
import shutil

import pytest

from enginebuild_api.protocol import keys, manifest
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.verify import find_problems, read_manifest
from enginebuild_builder.workspace import store
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.attempts import TINY, build_in, lose, ran, request_in
from tests.support.models import write_model

VALIDATED = {"output": "PyTorchCheckpoint", "validation": {}}
SKIPPED = {"output": "PyTorchCheckpoint"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("validated")
    write_model(folder / "model", **TINY)
    assert ran(build_in(folder, **VALIDATED)) == ("Built", ["convert", "validate"])
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def artifact(folder):
    [artifact] = folder.glob("workspace/artifacts/*")
    return artifact


def looked_up(folder, spec):
    return prepare(request_in(folder, **spec), lambda _: None)[0]


def test_any_file_lost_with_its_entry_is_damage(original, folder, artifact):
    for file in read_manifest(artifact).files:
        shutil.copytree(original / "workspace/artifacts" / artifact.name, artifact, dirs_exist_ok=True)
        assert looked_up(folder, VALIDATED).outcome == "CacheHit"
        lose(artifact, file.path, artifact / "manifest.json")
        assert find_problems(artifact, read_manifest(artifact))
        assert {looked_up(folder, spec).outcome for spec in (VALIDATED, SKIPPED)} == {"Prepared"}
    assert ran(build_in(folder, **SKIPPED)) == ("Built", ["convert"])
    assert (artifact / file.path).exists()


def test_a_pass_is_not_for_other_files(folder, artifact):
    """Even in a manifest that is sound in itself."""
    lose(artifact, "tokenizer.json", artifact / "manifest.json")
    edited = read_manifest(artifact)
    (artifact / "manifest.json").write_text(edited.replace(files_digest=edited.digest).model_dump_json())
    assert looked_up(folder, VALIDATED).outcome == "Prepared"


def test_a_pass_is_not_for_a_later_gate(folder, monkeypatch):
    assert looked_up(folder, SKIPPED).artifact.validated
    later = keys.GATE_REVISION + 1
    for module in (keys, manifest, store):
        monkeypatch.setattr(module, "GATE_REVISION", later)
    assert looked_up(folder, VALIDATED).outcome == "Prepared"
    report = looked_up(folder, SKIPPED)
    assert (report.outcome, report.validation.result, report.artifact.validated) == ("CacheHit", "Skipped", False)


def test_an_artifact_in_the_place_of_another_is_no_hit(folder, artifact):
    other = SKIPPED | {"dtype": "float16"}
    artifact.rename(artifact.with_name(looked_up(folder, other).resolved.key))
    assert looked_up(folder, other).outcome == "Prepared"


def test_an_engines_checkpoint_that_lost_a_file_with_its_entry_is_converted_again(tmp_path, monkeypatch):
    for name, value in stand_in_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(stand_in_environment()["PYTHONPATH"].split(":")[0])
    write_model(tmp_path / "model", **TINY)

    def engine(batch):
        spec = {"output": "TensorRTEngine", "gpu": {"product": GPU_PRODUCT}, "limits": {"maxBatchSize": batch}}
        return ran(build_in(tmp_path, **spec))

    assert engine(1) == ("Built", ["convert", "build"])
    [record] = tmp_path.glob("workspace/checkpoints/*/convert.done.json")
    record.write_text(json.dumps(json.loads(record.read_text()), indent=1))
    assert engine(2) == ("Built", ["build"])
    lose(record.parent / "checkpoint", "rank0.safetensors", record)
    assert engine(3) == ("Built", ["convert", "build"])
