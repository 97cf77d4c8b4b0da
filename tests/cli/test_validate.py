"""`enginebuild validate`."""

import json
import shutil

import pytest
import yaml

from tests.support.cli import artifact_folder, enginebuild, resource, run_build
from tests.support.models import write_model


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """With an artifact that was built unvalidated, in `artifact`."""
    root = tmp_path_factory.mktemp("validate")
    write_model(root / "model", hidden_size=64, intermediate_size=96, num_hidden_layers=1)
    shutil.copytree(artifact_folder(root, run_build(root)), root / "artifact")
    return root


def validate(root, artifact, *options, file="build.yaml", workspace="workspace"):
    folders = ["--artifact", artifact, "--workspace", root / workspace, "--volume", f"models={root}"]
    return enginebuild("validate", "-f", root / file, *folders, *options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*")}


def test_a_good_artifact_needs_no_manifest_and_is_left_as_it_was(root, tmp_path):
    artifact = shutil.copytree(root / "artifact", tmp_path / "copy", ignore=shutil.ignore_patterns("manifest.json"))
    before = contents(artifact)
    result = validate(root, artifact, workspace=tmp_path / "new")
    assert result.returncode == 0, result.stderr
    assert "Passed  logits-kl" in result.stdout
    assert contents(artifact) == before


def test_a_changed_artifact_is_judged_by_its_numbers(root, tmp_path):
    artifact = shutil.copytree(root / "artifact", tmp_path / "copy")
    shard = artifact / "rank0.safetensors"
    shard.write_bytes(shard.read_bytes()[:-64] + bytes(64))
    result = validate(root, artifact, "-o", "json")
    verdict = json.loads(result.stdout)
    assert (result.returncode, verdict.pop("ok"), verdict.pop("runtime")) == (1, False, "reference")
    assert {check["name"]: check["result"] for check in verdict.pop("checks")}["weights"] == "Failed"
    assert not verdict


def test_input_that_allows_no_verdict_exits_with_2(root):
    (root / "two.yaml").write_text(yaml.safe_dump_all([resource("one"), resource("two")]))
    (root / "lost.yaml").write_text(yaml.safe_dump(resource(model={"volume": {"claimName": "models", "path": "lost"}})))
    results = {
        "is not a folder": validate(root, root / "nothing"),
        "2 builds": validate(root, root / "artifact", file="two.yaml"),
        "inside the artifact": validate(root, root / "artifact", workspace="artifact/workspace"),
        "SourceNotFound": validate(root, root / "artifact", file="lost.yaml"),
    }
    for evidence, result in results.items():
        assert (result.returncode, result.stdout) == (2, "")
        assert evidence in result.stderr
