"""Each piece of work is done once, whatever is edited, killed or raced. Engines come from the stand-in."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from enginebuild_builder.system.verify import find_problems, read_manifest
from enginebuild_builder.workspace.digests import DIGESTS_FOLDER, Digests
from tests.stand_in import stand_in_environment
from tests.support.cli import artifact_folder, ready, run_arguments, run_build
from tests.support.models import write_model

ENGINE = {"output": "TensorRTEngine", "parallelism": {"tensor": 2}}


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "model")
    return tmp_path


def outcome(status):
    return ready(status)["reason"], [stage for stage in status["metrics"]["stageSeconds"] if stage != "prepare"]


def build(folder, **spec):
    return run_build(folder, env=stand_in_environment(), **spec)


def start(folder, **spec):
    return subprocess.Popen(
        ["enginebuild", *run_arguments(folder, **spec)],
        env=os.environ | stand_in_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def assert_verifies(artifact):
    assert find_problems(artifact, read_manifest(artifact)) == []


def test_what_an_edit_runs_again(folder):
    assert outcome(build(folder, **ENGINE)) == ("Built", ["convert", "build"])
    assert outcome(build(folder, **ENGINE)) == ("CacheHit", [])
    assert outcome(build(folder, **ENGINE, cache={"fullHash": True})) == ("CacheHit", [])
    assert outcome(build(folder, **ENGINE, limits={"maxBatchSize": 2})) == ("Built", ["build"])
    assert outcome(build(folder, **ENGINE, dtype="float16")) == ("Built", ["convert", "build"])
    assert outcome(build(folder, **ENGINE, cache={"rebuild": "1"})) == ("Built", ["convert", "build"])
    assert outcome(build(folder, **ENGINE, cache={"rebuild": "1"})) == ("CacheHit", [])


def test_a_damaged_checkpoint_is_converted_again(folder):
    build(folder, **ENGINE)
    shard = next(folder.glob("workspace/checkpoints/*/checkpoint/rank1.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-2] + b"\1\1")
    assert outcome(build(folder, **ENGINE, limits={"maxBatchSize": 2})) == ("Built", ["convert", "build"])


def test_a_full_hash_trusts_no_remembered_digest(folder):
    """As after rot on the disk, the stored digest of a changed file is the manifest's."""
    artifact = artifact_folder(folder, build(folder))
    shard = artifact / "rank0.safetensors"
    shard.write_bytes(shard.read_bytes()[:-2] + b"\1\1")
    digest = next(file.sha256 for file in read_manifest(artifact).files if file.path == shard.name)
    Digests(folder / "workspace" / DIGESTS_FOLDER).remember(shard, digest)
    assert outcome(build(folder)) == ("CacheHit", [])
    assert outcome(build(folder, cache={"fullHash": True})) == ("Built", ["convert"])
    assert_verifies(artifact)


def test_new_thresholds_only_validate_again_even_after_a_refusal(folder):
    status = build(folder, dtype="float16", validation={"maxKlDivergence": 0})
    assert outcome(status) == ("ValidationFailed", ["convert", "validate"])
    assert not list(folder.glob("workspace/**/manifest.json"))
    assert outcome(build(folder, dtype="float16", validation={})) == ("Built", ["validate"])
    assert outcome(build(folder, dtype="float16", validation={})) == ("CacheHit", [])


def test_of_two_runs_at_once_one_builds(folder):
    statuses = [
        json.loads(run.communicate()[0])["status"] for run in [start(folder, **ENGINE), start(folder, **ENGINE)]
    ]
    assert sorted(map(outcome, statuses)) == [("Built", ["convert", "build"]), ("CacheHit", [])]
    assert statuses[0]["artifact"] == statuses[1]["artifact"]
    assert_verifies(artifact_folder(folder, statuses[0]))


@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.full)])
def test_after_a_kill_no_finished_stage_is_repeated(tmp_path, kills):
    folder, seeded = tmp_path, random.Random(kills)
    write_model(folder / "model", vocab_size=20_000)
    with start(folder, **ENGINE) as timed:
        timed.stderr.readline()
        began = time.monotonic()
        timed.communicate()
    duration = time.monotonic() - began
    for _ in range(kills):
        shutil.rmtree(folder / "workspace")
        with start(folder, **ENGINE) as run:
            run.stderr.readline()
            time.sleep(seeded.uniform(0, duration))
            os.kill(run.pid, signal.SIGKILL)
        for manifest in folder.glob("workspace/**/manifest.json"):
            assert_verifies(manifest.parent)
        finished = {path.name.partition(".")[0] for path in folder.glob("workspace/*/*/*.done.json")}
        status = build(folder, **ENGINE)
        assert not finished & set(outcome(status)[1])
        assert_verifies(artifact_folder(folder, status))


def test_a_full_disk_harms_nothing_stored(folder):
    """The workspace is a real file system with room for one artifact, in a mount namespace of the test's own."""
    (folder / "workspace").mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs "$1/workspace" && exec "$2" -m tests.cli.test_reuse "$1"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", folder, sys.executable]
    answer = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert answer.stdout.split() == ["Built", "StorageFull", "CacheHit"], answer.stderr


if __name__ == "__main__":
    for dtype in ("bfloat16", "float32", "bfloat16"):
        print(ready(run_build(Path(sys.argv[1]), dtype=dtype))["reason"])
