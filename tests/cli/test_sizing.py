"""`init` with latency targets, against the real aiconfigurator."""

import json
import re
import subprocess

import pytest
import yaml

from benchmarks.harness import ROOT
from tests.support.cli import enginebuild
from tests.support.preflight import SMOL, config_of

H200 = "--gpu=NVIDIA-H200"
# aiconfigurator's own answer for a folder, a TP size and the mode of its matrix products.
ASK = """
import sys
from aiconfigurator.cli.api import cli_estimate
found = cli_estimate(sys.argv[1], "h200_sxm", isl=1024, osl=256, batch_size=8, tp_size=int(sys.argv[2]),
    gemm_quant_mode=sys.argv[3] or None, kvcache_quant_mode="bfloat16", fmha_quant_mode="bfloat16")
print(found.ttft, found.tpot)
"""


def with_estimates(*command):
    return subprocess.run([ROOT / "dev", "exec-estimates", *map(str, command)], capture_output=True, text=True)


@pytest.fixture
def init(tmp_path):
    def init(model, *options):
        (config := tmp_path / "config.json").write_text(json.dumps(config_of(model)))
        return with_estimates("enginebuild", "init", "org/model", "--model-config", config, *options)

    return init


def test_the_fewest_gpus_that_meet_the_targets_with_aiconfigurators_own_figures(init, tmp_path):
    result = init("Llama-3.1-70B", H200, "--ttft=400", "--tpot=16")
    spec = yaml.safe_load(result.stdout)["spec"]
    assert (spec["parallelism"]["tensor"], spec["quantization"]["format"]) == (2, "fp8"), result.stderr
    said = re.search(r"(\d+) ms to the first token and ([\d.]+) ms .* These are estimates", result.stderr)
    assert "nvfp4" not in result.stderr
    theirs = with_estimates("python", "-c", ASK, tmp_path, 2, "fp8_static").stdout.split()[-2:]
    assert list(map(float, said.groups())) == pytest.approx(list(map(float, theirs)), rel=0.01)
    assert (
        enginebuild("check", "-f", "-", "--model-config", tmp_path / "config.json", stdin=result.stdout).returncode == 0
    )


@pytest.mark.full
def test_a_mixture_of_experts_takes_more_gpus_for_a_tighter_target(init):
    specs = [yaml.safe_load(init("Qwen3-30B-A3B", H200, f"--tpot={ms}", "--format=none").stdout) for ms in (50, 7)]
    loose, tight = (each["spec"].get("parallelism", {}).get("tensor", 1) for each in specs)
    assert loose == 1 < tight


@pytest.mark.parametrize(
    ("model", "options", "status", "words"),
    [
        ("Llama-3.1-8B", ["--gpu=NVIDIA-L4", "--tpot=50"], 1, "no timings of TensorRT-LLM on NVIDIA-L4"),
        ("Llama-3.1-8B", ["--tpot=50"], 2, "--gpu"),
        ("Llama-3.1-8B", [H200, "--ttft=nan"], 2, "--ttft nan"),
        ("Llama-3.1-8B", [H200, "--concurrency=4"], 2, "add --ttft or --tpot"),
        ("Llama-3.1-8B", [H200, "--tpot=50", "--format=int8_wo"], 1, "estimates only for"),
        ("Llama-2-7B", [H200, "--tpot=50", "--input-tokens=4000"], 2, "the model takes 4096"),
        pytest.param("Llama-3.1-8B", [H200, "--tpot=0.1"], 1, "The closest is TP8", marks=pytest.mark.full),
        pytest.param(SMOL, [H200, "--tpot=50"], 1, "has no estimate for LlamaForCausalLM", marks=pytest.mark.full),
    ],
)
def test_what_has_no_estimate_or_misses_the_targets_is_said(init, model, options, status, words):
    result = init(model, *options)
    assert (result.returncode, result.stdout, words in result.stderr) == (status, "", True), result.stderr


def test_without_the_extra_it_is_named():
    result = enginebuild("init", "org/model", H200, "--tpot=50")
    assert (result.returncode, "[estimates]" in result.stderr) == (2, True), result.stderr
