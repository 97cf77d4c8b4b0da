"""Writes manifests and runs the `enginebuild` command as a user does."""

import json
import os
import subprocess
from pathlib import Path

import yaml


def resource(name="demo", **spec):
    """An unvalidated TensorRTCheckpoint of the folder `model` on the claim `models`, unless `spec` says otherwise."""
    defaults = {
        "model": {"volume": {"claimName": "models", "path": "model"}},
        "output": "TensorRTCheckpoint",
        "validation": {"skip": True},
    }
    return {
        "apiVersion": "enginebuild.dev/v1alpha1",
        "kind": "EngineBuild",
        "metadata": {"name": name},
        "spec": defaults | spec,
    }


def enginebuild(*arguments, env=None, stdin=None):
    command = ["enginebuild", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, input=stdin, env=os.environ | (env or {}), check=False
    )


def run_arguments(folder, **spec):
    """The arguments of a run with `folder` as the claim `models` and `folder/workspace` as the workspace."""
    manifest = Path(folder, "build.yaml")
    manifest.write_text(yaml.safe_dump(resource(**spec)))
    return [
        "run",
        "-f",
        manifest,
        "--workspace",
        Path(folder, "workspace"),
        "--volume",
        f"models={folder}",
        "-o",
        "json",
    ]


def run_build(folder, env=None, **spec):
    """Returns the status, after checking that the exit status agrees with it."""
    result = enginebuild(*run_arguments(folder, **spec), env=env)
    assert result.returncode in (0, 1), result.stderr
    assert result.stdout, result.stderr
    status = json.loads(result.stdout)["status"]
    assert (result.returncode == 0) == (ready(status)["status"] == "True")
    return status


def ready(status):
    return next(condition for condition in status["conditions"] if condition["type"] == "Ready")


def artifact_folder(folder, status):
    return Path(folder, "workspace", status["artifact"]["path"])
