"""What the first release stored, as its own code wrote it, under this one."""

import json
import shutil

import pytest

from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.keys import spec_key
from enginebuild_api.protocol.report import Report
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.verify import find_problems, read_manifest
from enginebuild_builder.transport.pull import pull
from enginebuild_builder.transport.remote import open_remote
from tests.support.attempts import build_in, lose, ran, request_in, unpack_first_release
from tests.support.cli import enginebuild
from tests.support.world import World

PYTORCH, RANKS, DIT = "pytorch-0000000a-1", "ranks-0000000b-1", "dit-0000000c-1"


@pytest.fixture
def folder(tmp_path):
    return unpack_first_release(tmp_path)


def spec_of(folder, run):
    return json.loads((folder / "specs.json").read_text())[run]


def artifact_of(folder, run):
    report = Report.model_validate_json((folder / "workspace/runs" / run / "report.json").read_bytes())
    return folder / "workspace" / report.artifact.path


def test_its_artifacts_and_records_open(folder):
    artifacts = list(folder.glob("workspace/artifacts/*"))
    assert len(artifacts) == 4
    for artifact in artifacts:
        pulled = folder / "pulled" / artifact.name
        manifest = pull(open_remote(artifact.as_uri(), plain_http=False), pulled, lambda _: None)
        assert find_problems(pulled, manifest) == []
    for job in folder.glob("workspace/runs/*/job.json"):
        assert Job.model_validate_json(job.read_bytes()).request.run_id == job.parent.name
    artifact = artifact_of(folder, PYTORCH)
    assert "passed by another release's checks" in enginebuild("verify", artifact).stdout
    for command in (
        ["export", "deployment", artifact, "--name", "demo", "--uri", "pvc://work/artifact", "--image", "server"],
        ["report", artifact, "--out", folder / "artifact.html"],
        ["report", folder / "workspace/runs" / PYTORCH, "--out", folder / "run.html"],
    ):
        result = enginebuild(*command)
        assert result.returncode == 0, result.stderr


def test_weights_lost_with_their_entry_are_noticed(folder):
    weights = [path for path in folder.glob("workspace/artifacts/*/*") if path.suffix in (".safetensors", ".engine")]
    assert len(weights) == 5
    for number, path in enumerate([*weights, artifact_of(folder, DIT) / "vae_decoder.onnx"]):
        copy = shutil.copytree(path.parent, folder / str(number))
        lose(copy, path.name, copy / "manifest.json")
        assert "no longer lists" in find_problems(copy, read_manifest(copy))[0]


@pytest.mark.parametrize("run", [PYTORCH, RANKS])
def test_a_text_model_is_built_again_beside_its_old_artifact(folder, run):
    old, report = artifact_of(folder, run), build_in(folder, **spec_of(folder, run) | {"validation": {"skip": True}})
    assert ran(report) == ("Built", ["convert"])
    assert report.resolved.key != old.name
    assert find_problems(old, read_manifest(old)) == []


def test_its_files_under_one_of_our_keys_are_no_hit(folder):
    """As a stage image of that release would leave them."""
    request = request_in(folder, **spec_of(folder, RANKS))
    key = prepare(request, lambda _: None)[1].key
    moved = artifact_of(folder, RANKS).rename(folder / "workspace/artifacts" / key)
    manifest = read_manifest(moved)
    (moved / "manifest.json").write_text(
        manifest.replace(resolved=manifest.resolved.replace(key=key)).model_dump_json()
    )
    assert prepare(request, lambda _: None)[0].outcome == "Prepared"


def test_a_dit_keeps_its_files_and_is_unvalidated_until_it_passes_again(folder):
    spec, digest = spec_of(folder, DIT), read_manifest(artifact_of(folder, DIT)).digest
    unchecked = spec | {"validation": {"skip": True}}
    report = build_in(folder, **unchecked)
    assert (report.outcome, report.validation.result, report.artifact.validated) == ("CacheHit", "Skipped", False)
    report = build_in(folder, **spec)
    assert ran(report) == ("Built", ["validate"]), report.verdict()
    assert report.artifact.digest == digest
    for each in (spec, unchecked):
        report = build_in(folder, **each)
        assert (report.outcome, report.artifact.validated) == ("CacheHit", True)


def test_an_attempt_that_it_prepared_is_retried_and_stores_nothing(folder):
    job = Job.model_validate_json((folder / "workspace/runs/prepared-0000000d-1/job.json").read_bytes())
    report = drive(job, Launcher(1), lambda _: None)
    assert (ran(report), report.failure.retryable) == (("VersionMismatch", []), True)
    assert not list(folder.glob(f"workspace/*/{job.key}"))


def test_its_ready_builds_are_left_as_they_are(folder):
    builds = json.loads((folder / "ready.json").read_text())
    assert len(builds) > 20
    for build in builds:
        world, status = World(), EngineBuildStatus.model_validate(build.pop("status"))
        world.document, world.status = build, status
        assert spec_key(parse_build(build).spec) == status.attempts[-1].inputs.spec_key
        assert (world.settle(), world.status, world.writes) == ("Built", status, 0)
        world.edit(run=build["spec"].get("run", {}) | {"maxRetries": 7})
        assert (world.settle(), world.created) == ("Built", [])
