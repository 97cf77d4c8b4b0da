"""Quantized rank files of mixtures of experts, held to the gate and to the shapes that TensorRT-LLM has."""

import importlib
import json
from pathlib import Path

import pytest
import torch

from benchmarks.corruptions import edit_tensor
from tests.stand_in import FOLDER
from tests.support.cli import ready
from tests.support.engines import build_engine
from tests.support.gate import QUICK, RANKS, build, checks, damaged, failures, times, with_setting, with_tensor
from tests.support.models import write_model
from tests.support.validation import checks_of, validate_all

SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 128}
MLP = "transformer.layers.1.mlp"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    return {family: write_model(folder / family, family, **SMALL) for family in ("mixtral", "qwen3_moe")}


@pytest.fixture(scope="module")
def fp8(sources):
    return build(sources["mixtral"], "fp8", "fp8", RANKS)


@pytest.fixture
def load_shard(monkeypatch):
    """The stand-in's, which states the names and shapes that TensorRT-LLM's model has."""
    monkeypatch.syspath_prepend(FOLDER)

    def load(job):
        config = json.loads(Path(job.artifact_dir, "config.json").read_text())
        return importlib.import_module("tensorrt_llm.models").load_shard(job.artifact_dir, config, 0)

    return load


def test_fp8_experts_pass_with_every_scale_compared(fp8, load_shard):
    found = checks(fp8)
    assert not failures(found)
    assert "no range" not in found["scales"].message
    assert load_shard(fp8)


@pytest.mark.parametrize(
    ("name", "excluded"), [("int4_awq", []), ("int8_wo", []), ("int4_wo", ["*.experts"]), ("fp8", ["*.0.mlp"])]
)
def test_each_format_that_experts_load_in_passes(sources, load_shard, name, excluded):
    job = build(sources["qwen3_moe"], name, output=RANKS, quantization={"excludeModules": excluded})
    assert not failures(checks(job))
    assert load_shard(job)


def test_the_runtime_rounds_experts_as_trtllm_build_would(sources):
    attention = {"excludeModules": ["*.self_attn"]}
    found = checks(build(sources["mixtral"], "int4_wo", output=RANKS, quantization=attention))
    assert found["weights"].value == 0
    assert found["logits-kl"].value > 1e-3


def one_doubled(scales):
    return torch.cat([scales[:-1], scales[-1:] * 2])


DAMAGE = {
    "one expert's weight scale": (with_tensor(f"{MLP}.proj.weights_scaling_factor", one_doubled), "weights"),
    "the scale of the experts' input": (times(f"{MLP}.fc.activation_scaling_factor", 0.25), "scales"),
    "the scale inside the experts": (times(f"{MLP}.proj.activation_scaling_factor", 4), "scales"),
    "flat scales": (with_tensor(f"{MLP}.fc.weights_scaling_factor", torch.flatten), "files"),
    "swapped experts": (with_tensor(f"{MLP}.fc.weight", lambda stack: stack[[0, 1, 3, 2]]), "weights"),
    "swapped halves": (with_tensor(f"{MLP}.fc.weight", lambda stack: torch.cat(stack.chunk(2, 1)[::-1], 1)), "weights"),
    "routers not excluded": (
        with_setting(
            "config.json", "quantization", "exclude_modules", value=["lm_head", "transformer.vocab_embedding"]
        ),
        "config",
    ),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_fp8_experts_fail(fp8, name):
    damage, failing = DAMAGE[name]
    assert failing in failures(checks(damaged(fp8, damage)))


@pytest.mark.full
def test_quantized_experts_are_split_and_each_rank_s_scales_count(sources, tmp_path):
    parallelism = {"tensor": 4, "moeExpert": 2}
    jobs = {"fp8": build(sources["mixtral"], "fp8", output=RANKS, parallelism=parallelism)}
    jobs["int4_awq"] = build(sources["qwen3_moe"], "int4_awq", output=RANKS, parallelism={"tensor": 2, "pipeline": 2})
    scale = f"{MLP}.fc.activation_scaling_factor"
    jobs["small"] = damaged(
        jobs["fp8"], lambda folder: edit_tensor(folder / "rank3.safetensors", scale, lambda t: t / 4)
    )
    results = {name: failures(checks_of(each)) for name, each in validate_all(jobs, tmp_path).items()}
    assert "rank3" in results.pop("small")["scales"]
    assert not any(results.values()), results


@pytest.mark.full
def test_an_fp8_engine_of_mixtral_with_expert_parallelism_is_ready(tmp_path):
    write_model(tmp_path / "model", "mixtral", **SMALL)
    quantization = {"format": "fp8", "calibration": {"samples": 4, "maxLength": 64}}
    status = build_engine(
        tmp_path, quantization=quantization, parallelism={"tensor": 2, "moeExpert": 2}, validation=QUICK
    )
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    assert {check["result"] for check in status["validation"]["checks"]} == {"Passed"}
