"""Whole builds through `enginebuild run`, validation included."""

import json
import subprocess

import pytest

from enginebuild_api.hardware.layout import Layout
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.cli import artifact_folder, ready, run_arguments, run_build
from tests.support.convert import parallelism_of
from tests.support.models import LLAMA3_ROPE, write_model
from tests.support.validation import ROOT

SMOL = {"huggingFace": {"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}}
LIMITS = {"maxBatchSize": 32, "maxInputLen": 40, "maxSeqLen": 60, "maxBeamWidth": 2}
LAYOUTS = [(1, 1, 1), (1, 4, 1), (4, 1, 1), (1, 2, 1), (2, 2, 1), (2, 1, 1), (1, 1, 2), (2, 1, 2)]
DEFAULT_LAYOUTS = [(2, 2, 1), (2, 1, 2)]


def build(folder, layout, env=None, **spec):
    return run_build(folder, env, **{"parallelism": parallelism_of(layout), "validation": {}, **spec})


def results_of(status):
    return {check["name"]: check["result"] for check in status["validation"]["checks"]}


def assert_validated(folder, status, layout):
    assert ready(status)["reason"] == "Built", ready(status)
    assert status["validation"]["runtime"] == "reference"
    assert set(results_of(status).values()) == {"Passed"}
    assert status["artifact"]["validated"]
    assert len(list(artifact_folder(folder, status).glob("rank*.safetensors"))) == layout.shards
    details = json.loads((artifact_folder(folder, status) / "manifest.json").read_text())["validation"]["details"]
    assert {layer["error"] for layer in details["layers"]} == {0}
    assert [bool(sample["output"]) for sample in details["samples"]] == [True] * 3
    assert "details" not in status["validation"]


@pytest.mark.full
@pytest.mark.parametrize("layout", [Layout(3, 2), Layout(context=3)], ids=str)
def test_smollm2_in_bfloat16(tmp_path, layout):
    status = build(tmp_path, layout, model=SMOL, dtype="bfloat16")
    assert_validated(tmp_path, status, layout)


@pytest.mark.parametrize(
    "layout",
    [pytest.param(Layout(*sizes), marks=[] if sizes in DEFAULT_LAYOUTS else pytest.mark.full) for sizes in LAYOUTS],
    ids=str,
)
def test_a_small_llama_in_each_layout(tmp_path, layout):
    write_model(tmp_path / "model", tie_word_embeddings=True, rope_scaling=LLAMA3_ROPE)
    assert_validated(tmp_path, build(tmp_path, layout, dtype="float16", limits=LIMITS), layout)


@pytest.mark.parametrize(
    ("family", "config"), [("mistral", {"sliding_window": 32}), pytest.param("qwen2", {}, marks=pytest.mark.full)]
)
def test_the_other_families(tmp_path, family, config):
    write_model(tmp_path / "model", family, **config)
    assert_validated(tmp_path, build(tmp_path, Layout(2)), Layout(2))


def test_qwen2_with_the_versions_of_the_tensorrt_llm_image(tmp_path):
    """The model is as transformers 5 saves it, which that image's transformers 4 misreads unless helped."""
    model = write_model(tmp_path / "model", "qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e6})
    (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend"}))
    layout = Layout(2)
    arguments = run_arguments(tmp_path, parallelism=parallelism_of(layout), validation={})
    command = [ROOT / "dev", "exec-compat", "python", "-m", "enginebuild_cli", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    status = json.loads(result.stdout)["status"]
    assert_validated(tmp_path, status, layout)
    manifest = json.loads((artifact_folder(tmp_path, status) / "manifest.json").read_text())
    assert not manifest["warnings"]
    assert manifest["tools"]["transformers"] == "4.57.3"


def build_engine(folder, layout, fault="", family="llama", **config):
    write_model(folder / "model", family, **config)
    env = stand_in_environment() | {"STAND_IN_FAULT": fault}
    limits = LIMITS | {"maxBatchSize": 2}
    return build(folder, layout, env, output="TensorRTEngine", gpu={"product": GPU_PRODUCT}, limits=limits)


@pytest.mark.parametrize(
    ("layout", "model"),
    [
        (Layout(2), {}),
        pytest.param(Layout(1, 2, 2), {"family": "mistral", "sliding_window": 16}, marks=pytest.mark.full),
    ],
    ids=["llama", "mistral"],
)
def test_an_engine_with_the_stand_in(tmp_path, layout, model):
    status = build_engine(tmp_path, layout, **model)
    assert ready(status)["reason"] == "Built", ready(status)
    assert status["validation"]["runtime"] == "tensorrt-llm"
    assert results_of(status) == {
        **dict.fromkeys(["config", "files", "greedy-text"], "Passed"),
        **dict.fromkeys(["degenerate-text", "repeated-prompt", "long-prompts", "sampling", "beams"], "Passed"),
        **dict.fromkeys(["tokenizer", "weights", "general-kl", "general-perplexity"], "Passed"),
        **dict.fromkeys(["logits-kl", "logits-top1"], "NotRun" if layout.pipeline > 1 else "Passed"),
    }
    assert len(list(artifact_folder(tmp_path, status).glob("rank*.engine"))) == layout.world


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [("garbage", "must be at least 0.95"), pytest.param("empty", "got 0 of 16 tokens", marks=pytest.mark.full)],
)
def test_an_engine_with_bad_output_is_not_stored(tmp_path, fault, evidence):
    status = build_engine(tmp_path, Layout(), fault)
    assert ready(status)["reason"] == "ValidationFailed"
    assert "greedy-text" in ready(status)["message"]
    assert evidence in ready(status)["message"]
    assert "artifact" not in status
    assert not list(tmp_path.rglob("manifest.json"))


@pytest.mark.parametrize("words", [["--gpus_per_node", "8"], ["--gemm_plugin", "int8"], ["--max_batch", "1"]])
def test_the_stand_in_refuses_what_trtllm_build_lacks(monkeypatch, words):
    for name, value in stand_in_environment().items():
        monkeypatch.setenv(name, value)
    result = subprocess.run(["trtllm-build", *words], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert words[0] in result.stderr.splitlines()[-1]
