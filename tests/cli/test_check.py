"""`enginebuild check` and `enginebuild init`."""

import json

import pytest
import yaml

from hack.servers.hub import hub_server
from tests.support.cli import enginebuild, resource
from tests.support.models import write_model
from tests.support.preflight import H100, config_of

ENGINE = {"output": "TensorRTEngine", "gpu": {"product": H100}, "limits": {"maxSeqLen": 2048}}


@pytest.fixture
def config(tmp_path):
    def write(model, **overrides):
        (tmp_path / "config.json").write_text(json.dumps(config_of(model, **overrides)))
        return "--model-config", tmp_path / "config.json"

    return write


def check(*options, documents, env=None):
    return enginebuild("check", "-f", "-", "-o", "json", *options, stdin=yaml.safe_dump_all(documents), env=env)


def test_each_build_gets_a_verdict_offline_without_the_builder(config):
    documents = [resource("bad", parallelism={"tensor": 8}, **ENGINE), resource("good", **ENGINE)]
    answer = check(*config("Qwen2-7B"), documents=documents, env={"PYTHONPROFILEIMPORTTIME": "1"})
    bad, good = json.loads(answer.stdout)["results"]
    estimates = good.pop("estimates")
    assert estimates.keys() == bad["estimates"].keys() == {"gpuBytes", "hostBytes"}
    # An engine's GPU and its pod each hold the 15 GB of weights.
    assert min(estimates.values()) > 15e9
    assert (answer.returncode, bad["ok"], good) == (1, False, {"name": "good", "ok": True, "findings": []})
    (finding,) = bad["findings"]
    assert finding.pop("suggestion").startswith("Use TP4 x PP2 on 8 GPUs")
    message = "28 attention heads do not divide by 8."
    assert finding == {
        "rule": "tensor-heads",
        "severity": "error",
        "field": "spec.parallelism.tensor",
        "message": message,
    }
    imported = {line.rpartition("|")[2].strip() for line in answer.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"enginebuild_builder", "httpx", "numpy", "torch"}


def test_a_source_that_cannot_be_read_or_built_is_a_finding(tmp_path, monkeypatch):
    documents = [
        resource("from-hub", model={"huggingFace": {"repo": "org/tiny"}}),
        resource("absent", model={"huggingFace": {"repo": "org/absent"}}),
        resource("no-volume"),
        resource("encoder", model={"config": {"architectures": ["T5EncoderModel"]}}),
    ]
    with hub_server({"org/tiny": write_model(tmp_path / "model")}) as hub:
        answer = check(documents=documents, env={"HF_ENDPOINT": hub.url})
    rules = [[finding["rule"] for finding in result["findings"]] for result in json.loads(answer.stdout)["results"]]
    assert (answer.returncode, rules) == (1, [[], ["source"], ["source"], ["architecture"]])


def test_init_writes_a_manifest_that_check_accepts(config):
    options = config("Llama-3.1-70B")
    written = enginebuild("init", "meta-llama/Llama-3.1-70B", "--gpu", "NVIDIA-L40S", *options)
    assert (written.returncode, written.stderr) == (0, "")
    assert yaml.safe_load(written.stdout)["spec"]["parallelism"] == {"tensor": 4, "pipeline": 1, "context": 1}
    assert "# The smallest layout that fits." in written.stdout
    answer = enginebuild("check", "-f", "-", *options, stdin=written.stdout)
    assert answer.returncode == 0
    assert answer.stdout.startswith("llama-3-1-70b: ok\n  Needs about ")


def test_init_without_a_gpu_gives_what_a_server_loads(config):
    written = enginebuild("init", "org/model", *config("Llama-3.2-1B"), "-o", "json")
    assert json.loads(written.stdout)["spec"]["output"] == "PyTorchCheckpoint"


def test_init_takes_a_folder_and_chooses_an_output_that_the_model_can_become(tmp_path, config):
    config("Llama-3.2-1B", rope_scaling={"type": "longrope"})
    spec = json.loads(enginebuild("init", tmp_path, "-o", "json").stdout)["spec"]
    assert (spec["model"]["volume"]["path"], spec["output"]) == (tmp_path.name, "PyTorchCheckpoint")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [(["--gpu", "Tesla-T4"], 1, "Set gpu.product to"), (["--quantization", "fp7"], 2, "spec.quantization.format")],
)
def test_init_writes_nothing_that_would_be_refused(config, options, status, words):
    answer = enginebuild("init", "org/model", *config("Llama-2-7B"), *options)
    assert (answer.returncode, answer.stdout) == (status, "")
    assert words in answer.stderr
