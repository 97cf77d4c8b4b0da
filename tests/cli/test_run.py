"""`enginebuild run` and `verify`: what is stored, and what survives damage."""

import json
import os

import pytest

from enginebuild_builder.system.verify import read_manifest
from tests.support.cli import artifact_folder, enginebuild, ready, run_build
from tests.support.models import write_model

TP2 = {"parallelism": {"tensor": 2}}


@pytest.fixture
def folder(tmp_path):
    """Its name shows that no path goes through a shell."""
    folder = tmp_path / "a b;$(c) 'é"
    write_model(folder / "model")
    return folder


def verify(artifact):
    result = enginebuild("verify", artifact, "-o", "json")
    answer = json.loads(result.stdout)
    assert result.returncode == (0 if answer["ok"] else 1)
    return answer["problems"]


def test_an_artifact_is_built_once_and_rebuilt_when_damaged(folder):
    status = run_build(folder, **TP2)
    artifact = artifact_folder(folder, status)
    assert ready(status)["reason"] == "Built"
    assert (status["validation"]["result"], status["artifact"]["validated"]) == ("Skipped", False)
    assert list(status["metrics"]["stageSeconds"]) == ["prepare", "convert"]
    assert sorted(path.name for path in artifact.iterdir()) == [
        *("config.json", "manifest.json", "rank0.safetensors", "rank1.safetensors"),
        *("tokenizer.json", "tokenizer_config.json"),
    ]
    assert verify(artifact) == []
    assert list((folder / "workspace/staging").iterdir()) == []

    again = run_build(folder, **TP2)
    assert (ready(again)["reason"], again["artifact"]) == ("CacheHit", status["artifact"])

    shard = artifact / "rank1.safetensors"
    times, data = shard.stat(), shard.read_bytes()
    shard.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert verify(artifact) == ["rank1.safetensors: its SHA-256 is not the manifest's"]
    assert ready(run_build(folder, **TP2))["reason"] == "Built"
    assert verify(artifact) == []

    (artifact / "rank0.safetensors").rename(artifact / "rank2.safetensors")
    assert verify(artifact) == ["rank0.safetensors: missing", "rank2.safetensors: not in the manifest"]
    (artifact / "manifest.json").write_text("{")
    assert "manifest.json: damaged" in verify(artifact)[0]
    (artifact / "manifest.json").unlink()
    assert "manifest.json: missing" in verify(artifact)[0]
    assert enginebuild("verify", folder / "nowhere").returncode == 2


def test_an_unvalidated_artifact_is_validated_before_it_satisfies_a_build_that_asks(folder):
    run_build(folder)
    status = run_build(folder, validation={})
    assert (ready(status)["reason"], list(status["metrics"]["stageSeconds"])) == ("Built", ["prepare", "validate"])
    assert read_manifest(artifact_folder(folder, status)).validation.result == "Passed"
    assert ready(run_build(folder, validation={}))["reason"] == "CacheHit"


def test_a_failure_has_the_conditions_of_one_and_leaves_no_artifact(folder):
    status = run_build(folder, parallelism={"tensor": 3})
    assert {(condition["type"], condition["status"], condition["reason"]) for condition in status["conditions"]} == {
        ("Ready", "False", "InvalidSpec"),
        ("Stalled", "True", "InvalidSpec"),
        ("Finished", "True", "InvalidSpec"),
    }
    assert "artifact" not in status
    assert not (folder / "workspace/artifacts").exists()


@pytest.mark.parametrize(("script", "words"), [("exit 0", "Only 0 of 1 ranks"), ("echo Error: x; exit 7", "Error: x")])
def test_a_stage_that_does_not_report_never_succeeds(folder, tmp_path, script, words):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "mpirun").chmod(0o755)
    status = run_build(folder, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert ready(status)["reason"] == "BuildFailed"
    assert words in ready(status)["message"]


def test_a_source_that_changes_during_the_build_is_not_stored(folder, tmp_path):
    script = '#!/bin/sh\necho >>"$MODEL/tokenizer.json"\nPATH=${PATH#*:} exec mpirun "$@"\n'
    (tmp_path / "mpirun").write_text(script)
    (tmp_path / "mpirun").chmod(0o755)
    status = run_build(folder, env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "MODEL": str(folder / "model")})
    assert ready(status)["reason"] == "SourceCorrupt"
