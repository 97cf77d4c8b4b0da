"""Waiting for a lock, and workspaces that cannot be locked or written."""

import errno
import fcntl
import json
import os
import subprocess
import threading
from contextlib import ExitStack

import pytest

from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline.local import local_request, run_locally
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.workspace import locks
from tests.support.cli import ready, resource, run_arguments, run_build
from tests.support.models import model_config, write_model
from tests.support.stored import Stored


@pytest.mark.parametrize("held", ["locks/{key}.lock", "{source}/.lock"])
def test_a_build_that_waits_for_a_lock_keeps_logging(tmp_path, monkeypatch, held):
    monkeypatch.setattr(locks, "REMINDER_SECONDS", 0.01)
    spec = parse_build(resource(model={"config": model_config(num_hidden_layers=1)})).spec
    _, job = prepare(local_request(spec, tmp_path, {}), lambda _: None)
    reminders = threading.Semaphore(0)

    def show(progress):
        if progress.message.startswith("Waiting"):
            reminders.release()

    waiter = threading.Thread(target=prepare, args=(local_request(spec, tmp_path, {}), show))
    with ExitStack() as stack:
        stack.callback(waiter.join)
        file = stack.enter_context((tmp_path / held.format(key=job.key, source=job.source_dir)).open("a"))
        fcntl.flock(file, fcntl.LOCK_EX)
        waiter.start()
        assert all(reminders.acquire(timeout=30) for _ in range(3))


def test_so_does_one_that_waits_to_publish(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "REMINDER_SECONDS", 0.01)
    stored, reminders = Stored(tmp_path, {"config.json": 9}), threading.Semaphore(0)
    # So it ends as soon as it has the lock, and sends nothing.
    (stored.folder / "config.json").unlink()
    target = {"oci": {"repository": "localhost/models"}}
    waiter = threading.Thread(target=stored.publish, args=(target, lambda _: reminders.release()))
    with ExitStack() as stack:
        stack.callback(waiter.join)
        stack.enter_context(locks.holding(tmp_path, stored.folder.name))
        waiter.start()
        assert all(reminders.acquire(timeout=10) for _ in range(4))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_mount_without_flock_is_refused_with_its_option(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    write_model(tmp_path / "model")
    monkeypatch.setattr(fcntl, "flock", flock)
    built = run_locally(parse_build(resource()), tmp_path / "workspace", {"models": tmp_path}, lambda _: None)
    condition = ready(built.status.dump())
    assert condition["reason"] == "InvalidSpec"
    assert condition["message"].startswith("spec.workspace: ")
    assert "option flock" in condition["message"]


def test_a_read_only_workspace_is_listed_and_a_build_on_it_names_the_field(tmp_path):
    write_model(tmp_path / "model")
    status, workspace = run_build(tmp_path), tmp_path / "workspace"

    def read_only(*arguments):
        script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec enginebuild "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, workspace, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    with locks.holding(workspace, status["attempts"][0]["runId"]):
        entries = read_only("cache", "ls", "--workspace", workspace, "-o", "json")["entries"]
    assert {entry["path"]: entry.get("neededBy") for entry in entries}[status["artifact"]["path"]] == "a running build"
    condition = ready(read_only(*run_arguments(tmp_path))["status"])
    assert condition["reason"] == "InvalidSpec"
    assert condition["message"].startswith("spec.workspace: ")
