"""Experts in a PyTorchCheckpoint: what is written, and what the gate makes of damage."""

from pathlib import Path

import pytest
import torch

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling import experts
from tests.support.architectures import save_tiny
from tests.support.cli import artifact_folder, run_build
from tests.support.gate import HF, QUICK, RANKS, checks, damaged, failures, with_tensor
from tests.support.models import write_model
from tests.support.quantize import quantize_here, read_tensors
from tests.support.sources import built, change_tensors, tensors_in

SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 4}
EXPERTS = "model.layers.1.mlp.experts"
FOUR_BITS = QUICK | {"maxKlDivergence": 1.0, "maxPerplexityRatio": 3.0}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("experts") / "model", "qwen3_moe", **SMALL)


@pytest.fixture(scope="module")
def job(source):
    return built(source, quantization={"format": "fp8"}, validation=QUICK)


def scaled(pattern, factor):
    def change(tensors):
        for name in [name for name in tensors if Path(name).match(pattern)]:
            tensors[name] = (tensors[name].float() * factor).to(tensors[name].dtype)

    return lambda folder: change_tensors(folder, change)


def test_each_matrix_is_plain_fp8_and_gate_and_up_share_a_scale(source, job):
    before, after = tensors_in(source), tensors_in(job.artifact_dir)
    for expert in range(8):
        for joined in (["gate_proj", "up_proj"], ["down_proj"]):
            modules = [f"{EXPERTS}.{expert}.{matrix}" for matrix in joined]
            scale = max(before[f"{module}.weight"].float().abs().max() for module in modules) / 448
            for module in modules:
                assert after[f"{module}.weight_scale"] == scale
                expected = (before[f"{module}.weight"].float() / scale).to(torch.float8_e4m3fn)
                assert torch.equal(after[f"{module}.weight"].float(), expected.float())


def test_the_size_of_a_group_or_a_batch_changes_no_weight_and_passes(source, job, monkeypatch, tmp_path):
    monkeypatch.setattr(experts, "GROUP_VALUES", 100_000)
    monkeypatch.setattr(experts, "_VALUES_AT_ONCE", 5000)
    small = built(source, workspace=tmp_path, quantization={"format": "fp8"}, validation=QUICK)
    expected = tensors_in(job.artifact_dir)
    for name, tensor in tensors_in(small.artifact_dir).items():
        torch.testing.assert_close(tensor.float(), expected[name].float(), rtol=0.02 * ("input" in name), atol=0)
    assert not failures(checks(small))


def test_an_expert_that_no_token_reaches_has_the_scales_of_the_others(tmp_path):
    source = save_tiny("deepseek_v3", tmp_path / "model")
    change_tensors(source, lambda tensors: tensors["model.layers.1.mlp.gate.e_score_correction_bias"][3].fill_(-99))
    job = built(source, quantization={"format": "fp8"}, validation=QUICK)
    written = tensors_in(job.artifact_dir)
    for matrix in ("gate_proj", "up_proj", "down_proj"):
        assert written[f"{EXPERTS}.3.{matrix}.input_scale"] == written[f"{EXPERTS}.0.{matrix}.input_scale"] > 0
    assert not failures(checks(job))


@pytest.mark.parametrize(
    ("pattern", "factor", "check"),
    [
        ("*.experts.*.input_scale", 1e-6, "scales"),
        (f"{EXPERTS}.*.down_proj.input_scale", 0.25, "scales"),
        (f"{EXPERTS}.5.up_proj.input_scale", 8, "scales"),
        (f"{EXPERTS}.5.up_proj.input_scale", 0.25, "scales"),
        (f"{EXPERTS}.5.up_proj.input_scale", 0, "scales"),
        (f"{EXPERTS}.5.up_proj.weight_scale", 1.1, "weights"),
        ("*.mlp.gate.weight", -1, "routing"),
    ],
)
def test_damage_fails(job, pattern, factor, check):
    assert check in failures(checks(damaged(job, scaled(pattern, factor))))


def test_the_rounding_of_the_experts_inputs_is_emulated(job):
    assert "logits-kl" in failures(checks(damaged(job, scaled("*.experts.*.input_scale", 1e-6))))


def test_one_channel_with_too_much_smoothing_fails(source, tmp_path):
    job = built(source, workspace=tmp_path, output=RANKS, quantization={"format": "int4_awq"}, validation=FOUR_BITS)
    assert not failures(checks(job))
    name = "transformer.layers.1.mlp.proj.prequant_scaling_factor"
    damage = with_tensor(name, lambda ones: ones.index_fill(0, torch.tensor(7), 16))
    assert "weights" in failures(checks(damaged(job, damage)))


def test_routing_is_reported(job):
    assert 0.9 < checks(job)["routing"].value < 1


@pytest.mark.parametrize(
    ("model", "name", "kinds"),
    [
        ("qwen2_moe", "fp8_block", {"weight", "weight_scale_inv"}),
        ("qwen3_moe", "nvfp4", {"weight", "weight_scale", "weight_scale_2", "input_scale"}),
        ("qwen3_moe", "w4a8_awq", {"weight", "weight_scale", "weight_scale_2", "input_scale", "pre_quant_scale"}),
        pytest.param("qwen3_moe", "int8_wo", {"weight", "weight_scale"}, marks=pytest.mark.full),
    ],
)
def test_other_formats_pass_and_have_the_loaders_tensors(tmp_path, model, name, kinds):
    job = built(save_tiny(model, tmp_path / "model"), quantization={"format": name}, validation=FOUR_BITS)
    prefix = f"{EXPERTS}.2.down_proj."
    assert {each.removeprefix(prefix) for each in tensors_in(job.artifact_dir) if each.startswith(prefix)} == kinds
    assert not failures(checks(job))


@pytest.mark.parametrize(
    ("model", "name"), [("gpt_oss", "nvfp4"), pytest.param("llama4", "nvfp4", marks=pytest.mark.full)]
)
def test_stacked_experts_stay_stacked(tmp_path, model, name):
    job = built(save_tiny(model, tmp_path / "model"), quantization={"format": name}, validation=FOUR_BITS)
    stacks = {key: each for key, each in tensors_in(job.artifact_dir).items() if key.endswith("experts.down_proj")}
    assert {(each.dim(), each.dtype) for each in stacks.values()} == {(3, torch.uint8)}
    assert not failures(checks(job))
    assert "weights" in failures(checks(damaged(job, scaled("*.experts.down_proj_weight_scale_2", 1.5))))


def test_excluded_experts_are_the_sources(source, tmp_path):
    quantization = {"format": "fp8", "excludeModules": ["*.experts"]}
    job = built(source, workspace=tmp_path, quantization=quantization, validation=QUICK)
    before, after = tensors_in(source), tensors_in(job.artifact_dir)
    assert all(torch.equal(after[name], each) for name, each in before.items() if ".experts." in name)
    assert not failures(checks(job))


@pytest.mark.full
def test_ranks_that_share_the_work_write_what_one_rank_does(tmp_path):
    write_model(tmp_path / "model", "qwen3_moe", **SMALL)
    quantization = {"format": "fp8", "kvCache": "fp8", "calibration": {"samples": 5, "maxLength": 32}}
    status = run_build(tmp_path, output=HF, quantization=quantization, parallelism={"tensor": 2})
    [path] = Path(tmp_path, "workspace", "runs").glob("*/job.json")
    job = Job.model_validate_json(path.read_bytes()).replace(artifact_dir=str(tmp_path / "alone"))
    shared, alone = read_tensors(artifact_folder(tmp_path, status)), read_tensors(quantize_here(job))
    assert shared.keys() == alone.keys()
    assert all(torch.equal(shared[key].float(), alone[key].float()) for key in alone)
