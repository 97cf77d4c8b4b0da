"""The package, installed outside the checkout."""

import json
import subprocess
import sys

import pytest
import yaml

from hack.generate import ROOT
from tests.support.cli import ready, run_arguments
from tests.support.models import write_model


def call(*command, cwd, **options):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call("uv", "build", "--wheel", "--no-build-isolation", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(params=["wheel", "git"])
def package(request, wheel):
    return wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"


def install(folder, *arguments, share_libraries):
    """With `share_libraries`, PyTorch and MPI come from the development environment and the project does not."""
    flags = ["--system-site-packages"] if share_libraries else []
    call(sys.executable, "-m", "venv", "--without-pip", *flags, "venv", cwd=folder)
    call("uv", "pip", "install", "--python", "venv/bin/python", *arguments, cwd=folder)
    return folder / "venv/bin"


def test_an_installed_package_builds(package, tmp_path):
    programs = install(tmp_path, "--no-deps", "--no-build-isolation", package, share_libraries=True)
    where = call(programs / "python", "-c", "import enginebuild_builder as b; print(b.__file__)", cwd=tmp_path)
    assert where.startswith(str(tmp_path))
    write_model(tmp_path / "model")
    answer = call(programs / "enginebuild", *run_arguments(tmp_path, parallelism={"tensor": 2}), cwd=tmp_path)
    assert ready(json.loads(answer)["status"])["reason"] == "Built"


@pytest.mark.full
def test_an_installed_package_does_the_demos_build(package, tmp_path):
    programs = install(tmp_path, "--no-deps", "--no-build-isolation", package, share_libraries=True)
    demo = yaml.safe_load((ROOT / "examples/smollm2.yaml").read_text())
    demo["spec"]["model"] = {"huggingFace": {"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}}
    arguments = ["run", "-f", "-", "--workspace", "workspace", "-o", "json"]
    status = json.loads(call(programs / "enginebuild", *arguments, cwd=tmp_path, input=json.dumps(demo)))["status"]
    assert (ready(status)["reason"], status["validation"]["result"]) == ("Built", "Passed")


def test_the_operators_install_has_no_torch_and_says_what_run_needs(wheel, tmp_path):
    programs = install(tmp_path, f"{wheel}[operator]", "-c", ROOT / "hack/env/operator.txt", share_libraries=False)
    script = "import enginebuild_operator.shell, importlib.util as u; print(u.find_spec('torch'), u.find_spec('numpy'))"
    assert call(programs / "python", "-c", script, cwd=tmp_path) == "None None\n"
    result = subprocess.run(
        [programs / "kubectl-enginebuild", *run_arguments(tmp_path)], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "`local` extra" in result.stderr
