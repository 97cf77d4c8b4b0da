"""Pruning a workspace that namespaces, clusters and users' own files share, against a real API server."""

import itertools
import json
import os
import shutil
from datetime import UTC, datetime

import pytest

from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.workspace.locks import holding
from enginebuild_builder.workspace.prune import Cache
from tests.support.attempts import TINY, attempt, build_in, request_in, unpack_first_release
from tests.support.chart import documents
from tests.support.children import build_document
from tests.support.cli import enginebuild
from tests.support.models import model_config, write_model
from tests.support.nodeless import Namespace

NUMBERS = itertools.count()
CLAIM = {
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "work"},
    "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}},
}
HEX = "0123456789abcdef" * 2


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "model", **TINY)
    return tmp_path


class Team(Namespace):
    def __init__(self, server, name=None):
        super().__init__(server, name or f"team-{next(NUMBERS)}")
        self.uid = self.create(CLAIM)["metadata"]["uid"]

    def build(self, folder, uid="", **spec):
        """Returns the resource and its artifact's folder."""
        run_id = f"b-{next(NUMBERS):08}-1"
        known = {"namespace": self.name, "workspace_uid": self.uid if uid == "" else uid, "workspace_uri": "pvc://work"}
        artifact = attempt(request_in(folder, **spec).replace(run_id=run_id, **known)).artifact
        return self.ready(run_id, artifact.dump()), folder / "workspace" / artifact.path

    def ready(self, run_id, artifact):
        body, now = self.create(build_document(run_id)), datetime.now(UTC).isoformat()
        finished = {"type": "Finished", "status": "True", "reason": "Built", "observedGeneration": 1}
        status = {"attempts": [{"number": 1, "runId": run_id, "startedAt": now}], "artifact": artifact}
        self.set_status(body, status | {"conditions": [finished | {"lastTransitionTime": now}]})
        return body


def prune(folder, kubeconfig, *options):
    arguments = ["--workspace", folder / "workspace", "--max-size", "0", "--kubeconfig", kubeconfig, *options]
    return enginebuild("cache", "prune", *arguments)


def contents(folder):
    return sorted(path for path in (folder / "workspace").rglob("*") if "locks" not in path.parts)


def test_every_namespace_is_asked_with_the_rights_that_the_chart_gives(server, folder):
    first, second = Team(server), Team(server)
    (_, kept), (build, other) = first.build(folder), second.build(folder, dtype="float16")

    def as_the_cron_job(**more):
        workspace = {"namespace": second.name, "claimName": "work", "maxSize": "1Gi"} | more
        rendered = documents("--show-only=templates/prune.yaml", values={"prune": {"workspaces": [workspace]}})
        server.kubectl(
            "apply", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": rendered})
        )
        account = rendered[0]["metadata"]["name"]
        token = server.request(
            "POST", f"/api/v1/namespaces/{second.name}/serviceaccounts/{account}/token", {"spec": {}}
        )
        return prune(folder, server.write_kubeconfig("prune", token["status"]["token"]))

    assert prune(folder, server.kubeconfig).returncode == 0
    assert (kept.exists(), other.exists()) == (True, True)
    second.call("DELETE", build)
    before, refused = contents(folder), as_the_cron_job()
    assert (refused.returncode, contents(folder)) == (2, before)
    assert first.name in refused.stderr
    assert "sharedWith" in refused.stderr
    result = as_the_cron_job(sharedWith=[{"namespace": first.name, "claimName": "work"}])
    assert (result.returncode, kept.exists(), other.exists()) == (0, True, False), result.stderr


def test_nothing_is_removed_on_the_word_of_another_cluster(server, folder):
    """This one has a namespace and a claim of the same names, and none of the builds."""
    team = Team(server)
    build, artifact = team.build(folder, uid="a-claim-of-another-cluster")
    team.call("DELETE", build)
    before, refused = contents(folder), prune(folder, server.kubeconfig, "--only-cluster")
    assert (refused.returncode, contents(folder)) == (2, before)
    assert "another cluster" in refused.stderr
    listed = enginebuild("cache", "ls", "--workspace", folder / "workspace", "--kubeconfig", server.kubeconfig)
    assert f"artifacts/{artifact.name}" in listed.stdout

    [record] = folder.glob("workspace/users/*")
    assert f"remove {record}" in refused.stderr


def test_a_build_that_was_not_told_its_cluster_keeps_its_artifact_unless_it_is_seen_to_have_moved_on(server, folder):
    team = Team(server)
    (unseen, kept), (moved_on, left) = team.build(folder, uid=None), team.build(folder, uid=None, dtype="float16")
    team.call("DELETE", unseen)
    team.set_status(moved_on, {"artifact": {"path": "artifacts/later"}})
    assert prune(folder, server.kubeconfig).returncode == 0
    assert (kept.exists(), left.exists()) == (True, False)


@pytest.mark.parametrize("used_since", [pytest.param(False, marks=pytest.mark.full), True])
def test_the_first_releases_artifacts_stay_until_the_user_vouches_for_the_cluster(server, tmp_path, used_since):
    folder = unpack_first_release(tmp_path)
    old = set(folder.glob("workspace/artifacts/*"))
    # That release's pruning may have removed the only trace of a namespace.
    shutil.rmtree(folder / "workspace/runs/ranks-0000000b-1")
    report = json.loads((folder / "workspace/runs/pytorch-0000000a-1/report.json").read_text())
    if not server.kubectl("get", "namespace", "team-a", "--ignore-not-found").stdout:
        Team(server, "team-a").ready(report["runId"], report["artifact"])
    if used_since:
        team = Team(server)
        team.call("DELETE", team.build(folder)[0])
    listed = enginebuild("cache", "ls", "--workspace", folder / "workspace", "--kubeconfig", server.kubeconfig)
    assert all(artifact.name in listed.stdout for artifact in old), listed.stderr
    assert prune(folder, server.kubeconfig).returncode == 0
    assert set(folder.glob("workspace/artifacts/*")) == old
    assert not list(folder.glob("workspace/checkpoints/*"))
    assert prune(folder, server.kubeconfig, "--only-cluster").returncode == 0
    assert list(folder.glob("workspace/artifacts/*")) == [folder / "workspace" / report["artifact"]["path"]]


def prune_all(workspace):
    return Cache(workspace, {}, datetime.now(UTC)).prune(None, 0, dry_run=False)[0]


def test_only_what_we_made_is_removed(folder):
    workspace = folder / "workspace"
    artifact = workspace / build_in(folder, model={"config": model_config(**TINY)}).artifact.path
    for kind, name in itertools.product(("checkpoints", "runs", "sources", "staging", "timing"), ("llama", HEX)):
        shutil.copytree(folder / "model", workspace / kind / name)
    for name in ("pulled", HEX):
        shutil.copytree(artifact, workspace / "artifacts" / name)
    (workspace / "runs/llama/report.json").write_text('{"accuracy": 0.9}')
    (workspace / "sources/notes.txt").write_text("mine")
    theirs = [path for path in contents(folder) if {"llama", HEX, "pulled", "notes.txt"} & set(path.parts)]
    assert sorted(entry.kind for entry in prune_all(workspace)) == ["artifact", "run", "source"]
    assert all(path.exists() for path in theirs)


def test_an_entry_that_is_a_builds_source_stays(server, folder):
    team, workspace = Team(server), folder / "workspace"
    build, artifact = team.build(folder, output="PyTorchCheckpoint")
    team.call("DELETE", build)
    (workspace / "current").symlink_to(f"artifacts/{artifact.name}")
    waiting = build_document("next", suspend=True)
    waiting["spec"]["model"] = {"volume": {"claimName": "work", "path": "current"}}
    waiting = team.create(waiting)
    assert prune(folder, server.kubeconfig).returncode == 0
    assert artifact.exists()
    team.call("DELETE", waiting)

    # A pod sees the claim a second time, at another path.
    mounted = shutil.copytree(workspace, folder / "volumes/0")
    source = {"volume": {"claimName": "work", "path": f"artifacts/{artifact.name}"}}
    request = request_in(folder, model=source).replace(volumes={"work": str(mounted)})
    assert prepare(request, lambda _: None)[1]
    with holding(workspace, request.run_id):
        prune_all(workspace)
    assert artifact.exists()
    prune_all(workspace)
    assert not artifact.exists()


@pytest.mark.parametrize("way", ["files", "a subfolder", "a linked folder", "a chain"])
def test_an_entry_that_a_source_reaches_through_links_in_it_stays(tmp_path, way):
    used, unused, mine = tmp_path / "sources" / HEX, tmp_path / "sources" / HEX[::-1], tmp_path / "models/mine"
    for entry in (used, unused):
        entry.mkdir(parents=True)
        (entry / ".lock").touch()
        (entry / "weights").write_text("weights")
    holder = {"a subfolder": mine / "transformer", "a linked folder": tmp_path / "shared"}.get(way, mine)
    for each in (mine, holder):
        each.mkdir(parents=True, exist_ok=True)
    (holder / "weights").symlink_to(os.path.relpath(used / "weights", holder))
    if way == "a linked folder":
        (mine / "transformer").symlink_to("../../shared")
    if way == "a chain":
        (used / "weights").rename(tmp_path / "moved")
        (used / "weights").symlink_to("../../moved")
    for name, target in {"here": ".", "loop": "loop", "broken": "nothing"}.items():
        (mine / name).symlink_to(target)
    specs = {"next": {"model": {"volume": {"claimName": "work", "path": "models/mine"}}}}
    if way == "files":
        specs["at the root of another claim"] = {"model": {"volume": {"claimName": "models"}}}
    Cache(tmp_path, {}, datetime.now(UTC), specs).prune(None, 0, dry_run=False)
    assert ((holder / "weights").exists(), unused.exists()) == (True, False)
    prune_all(tmp_path)
    assert not used.exists()
