"""`enginebuild cache ls` and `prune`."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_builder.workspace.locks import holding
from enginebuild_builder.workspace.prune import Cache
from tests.stand_in import stand_in_environment
from tests.support.cli import enginebuild, run_build
from tests.support.models import write_model


@pytest.fixture
def built(tmp_path):
    """A workspace, with the statuses of an engine that was built 40 days ago and of a checkpoint built now."""
    write_model(tmp_path / "model")
    old = run_build(tmp_path, env=stand_in_environment(), output="TensorRTEngine")
    then = time.time() - 40 * 86400
    for path in tmp_path.glob("workspace/*/*"):
        os.utime(path, (then, then))
    return tmp_path / "workspace", old, run_build(tmp_path)


def cache(workspace, *arguments):
    result = enginebuild("cache", *arguments, "--workspace", workspace, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def paths(answer):
    return {entry["path"] for entry in answer["entries"]}


def test_pruning_by_age_and_by_size(built):
    workspace, old, new = built
    before = cache(workspace, "ls")
    assert {"artifact", "checkpoint", "run"} <= {entry["kind"] for entry in before["entries"]}
    assert "models/model" in enginebuild("cache", "ls", "--workspace", workspace).stdout

    rehearsal = cache(workspace, "prune", "--older-than", "30d", "--dry-run")
    assert cache(workspace, "ls") == before
    assert paths(cache(workspace, "prune", "--max-size", str(rehearsal["sizeBytes"]))) == paths(rehearsal)
    assert paths(cache(workspace, "ls")) == {new["artifact"]["path"], f"runs/{new['attempts'][0]['runId']}"}
    assert not (workspace / old["artifact"]["path"]).exists()
    assert enginebuild("verify", workspace / new["artifact"]["path"]).returncode == 0

    assert enginebuild("cache", "prune", "--workspace", workspace).returncode == 2
    (workspace / "namespace").write_text("team")
    refused = enginebuild(
        "cache", "prune", "--workspace", workspace, "--max-size", "0", "--kubeconfig", workspace / "none"
    )
    assert refused.returncode == 2
    assert (workspace / new["artifact"]["path"]).exists()


def test_what_is_needed_stays(built):
    workspace, old, new = built
    run_id, checkpoint = old["attempts"][0]["runId"], f"checkpoints/{old['resolved']['checkpointKey']}"

    def removable(**statuses):
        resources = {name: EngineBuildStatus.model_validate(status) for name, status in statuses.items()}
        removed, _ = Cache(workspace, resources, datetime.now(UTC)).prune(timedelta(0), None, dry_run=True)
        return {entry.path for entry in removed}

    assert removable() - removable(finished=old) == {old["artifact"]["path"], f"runs/{run_id}"}
    past = {name: old["artifact"][name] for name in ("digest", "uri", "path")} | {"time": datetime.now(UTC)}
    assert removable(refreshed=new) - removable(refreshed=new | {"history": [past]}) == {old["artifact"]["path"]}
    assert checkpoint not in removable(working=old | {"conditions": [], "artifact": None})
    with holding(workspace, run_id):
        assert not {checkpoint, old["artifact"]["path"]} & removable()

    # A cache hit after the resources were listed, and a stage that holds a key's lock.
    pruner = Cache(workspace, {}, datetime.now(UTC))
    run_build(workspace.parent)
    with holding(workspace, old["resolved"]["checkpointKey"]):
        pruner.prune(None, 0, dry_run=False)
    assert [(workspace / path).exists() for path in (new["artifact"]["path"], checkpoint, old["artifact"]["path"])] == [
        True,
        True,
        False,
    ]
