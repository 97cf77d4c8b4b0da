"""Engine builds on a node that advertises GPUs, in an image that holds the stand-ins."""

import subprocess
import sys

import pytest

from hack.cluster import images
from hack.cluster.shell import ROOT, run
from tests.stand_in import FOLDER, GPU_PRODUCT
from tests.support.engines import example

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("four_fake_gpus")]


@pytest.fixture(scope="module")
def image(cluster):
    inside, tag = cluster.command(), "localhost/enginebuild-stand-in"
    container = run(*inside, *images.BUILDAH, "from", "--tls-verify=false", cluster.images[images.CPU_BUILDER]).strip()
    run(*images.BUILDAH, "copy", "--chmod=755", container, FOLDER, "/opt/stand_in")
    variables = ["PYTHONPATH=/opt/stand_in", "PATH=/opt/stand_in/bin:$PATH", "TRT_LLM_VERSION=1.2.1"]
    run(*images.BUILDAH, "config", *(f"--env={variable}" for variable in variables), container)
    run(*images.BUILDAH, "commit", "--rm", container, tag)
    repository = f"{cluster.registry}/enginebuild-stand-in"
    digest = images.push(tag, f"{repository}:latest", inside)
    run(*images.BUILDAH, "rmi", tag)
    return f"{repository}@{digest}"


def test_a_workload_on_two_pods(builds, new_model, image):
    spec = example("llama-3.2-1b-tp2-pp1-cp1") | {
        "model": new_model(num_hidden_layers=2, tie_word_embeddings=True),
        "output": "TensorRTEngine",
        "gpu": {"product": GPU_PRODUCT, "perNode": 1},
        "run": {"image": image, "tensorrtLlmVersion": "1.2.1"},
        "validation": {},
    }
    builds.apply("engine", **spec)
    build = builds.built("engine")
    status = build["status"]
    assert (status["validation"]["result"], status["validation"]["runtime"]) == ("Passed", "tensorrt-llm")
    assert status["artifact"]["limits"]["maxPromptLen"] == 40
    assert status["metrics"]["stageSeconds"].keys() >= {"convert", "build", "validate"}
    builds.until_no_pod_is_active(build)


@pytest.mark.full
def test_the_acceptance_suite(cluster, builds, image, tmp_path):
    names = ["arctic", "llama-3.2-1b-tp1-pp1-cp1", "llama-3.2-1b-tp4-pp1-cp1"]
    options = [f"--namespace={builds.namespace}", f"--image={image}", "--gpus=2", f"--report={tmp_path}/report.md"]
    command = cluster.command(sys.executable, "-m", "hack.acceptance", *names, *options)
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert "| arctic | Passed |" in report
    assert f"| {names[1]} | Skipped | SourceNotFound" in report
    assert f"| {names[2]} | Skipped | It needs 4 GPUs" in report
    assert "acceptance-" not in builds.kubectl("get", "enginebuilds", "--output=name")
