"""Engine builds on a node that advertises GPUs, in an image that holds the stand-ins."""

import subprocess
import sys

import pytest

from hack.cluster.shell import ROOT
from tests.stand_in import GPU_PRODUCT
from tests.support.engines import example

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("four_fake_gpus")]


def test_a_workload_on_two_pods(builds, new_model, stand_in_image):
    spec = example("llama-3.2-1b-tp2-pp1-cp1") | {
        "model": new_model(num_hidden_layers=2, tie_word_embeddings=True),
        "output": "TensorRTEngine",
        "gpu": {"product": GPU_PRODUCT, "perNode": 1},
        "run": {"image": stand_in_image, "tensorrtLlmVersion": "1.2.1"},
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
def test_the_acceptance_suite(cluster, builds, stand_in_image, tmp_path):
    names = ["arctic", "llama-3.2-1b-tp1-pp1-cp1", "llama-3.2-1b-tp4-pp1-cp1"]
    options = [
        f"--namespace={builds.namespace}",
        f"--image={stand_in_image}",
        "--gpus=2",
        f"--report={tmp_path}/report.md",
    ]
    command = cluster.command(sys.executable, "-m", "hack.acceptance", *names, *options)
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.md").read_text()
    assert "| arctic | Passed |" in report
    assert f"| {names[1]} | Skipped | SourceNotFound" in report
    assert f"| {names[2]} | Skipped | It needs 4 GPUs" in report
    assert "acceptance-" not in builds.kubectl("get", "enginebuilds", "--output=name")
