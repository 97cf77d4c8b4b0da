"""Good and damaged quantized checkpoints."""

import os
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from modelopt.torch.export import export_hf_checkpoint

from benchmarks.corruptions import edit_tensor
from benchmarks.modelopt_quantize import quantized_model
from enginebuild_api.hardware.layout import Layout
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.validate.source_results import SourceResults
from tests.support.gate import HF, RANKS, build, checks, damaged, failures, times, with_setting, with_tensor
from tests.support.models import model_config, write_model
from tests.support.validation import checks_of, validate_all

SMALL = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
FORMATS = ["fp8", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq", "nvfp4"]
HF_FORMATS = [name for name in FORMATS if name != "int8_sq"]
LAYER, RANK_LAYER, QUANT_CONFIG = "model.layers.1", "transformer.layers.1", "hf_quant_config.json"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("gate") / "model", "qwen2", num_key_value_heads=2, **SMALL)


@pytest.fixture(scope="module")
def built(source):
    return cache(
        lambda name, output: build(source, name, "int8" if "int8" in name and output == RANKS else "fp8", output)
    )


@pytest.mark.parametrize(
    ("name", "output"),
    [*((name, HF) for name in HF_FORMATS), *(pytest.param(name, RANKS, marks=pytest.mark.full) for name in FORMATS)],
)
def test_a_good_build_passes_every_check(built, name, output):
    found = checks(built(name, output))
    assert {check.result for check in found.values()} == {"Passed"}, failures(found)
    assert {"weights", "scales", "logits-kl", "logits-top1", "perplexity", "greedy-text"} <= found.keys()
    assert found["logits-kl"].value > 1e-4
    assert found["logits-kl"].message == "2048 tokens in 8 rows; with quantization emulated"


def swap_halves(tensor):
    return torch.cat(tensor.chunk(2)[::-1])


# The build, the tensor, its damage, and the check that must fail and name the tensor's layer.
DAMAGE = [
    ("fp8", HF, f"{LAYER}.self_attn.k_proj.weight_scale", 1 / 3, "weights"),
    ("fp8", HF, f"{LAYER}.mlp.down_proj.input_scale", 3, "scales"),
    ("fp8", HF, f"{LAYER}.self_attn.v_proj.v_scale", 1 / 3, "scales"),
    ("fp8", RANKS, f"{RANK_LAYER}.attention.kv_cache_scaling_factor", float("nan"), "scales"),
    ("int8_sq", RANKS, f"{RANK_LAYER}.attention.k_cache_scaling_factor", 3, "scales"),
    ("int8_sq", RANKS, f"{RANK_LAYER}.mlp.proj.prequant_scaling_factor", 3, "weights"),
    ("int8_wo", HF, f"{LAYER}.mlp.up_proj.weight_scale", swap_halves, "weights"),
    ("int4_wo", RANKS, f"{RANK_LAYER}.mlp.fc.weight", 1.01, "weights"),
    ("int4_awq", HF, f"{LAYER}.self_attn.o_proj.weight", swap_halves, "weights"),
    ("w4a8_awq", HF, f"{LAYER}.mlp.up_proj.weight_scale_2", 1 / 3, "scales"),
    ("w4a8_awq", RANKS, f"{RANK_LAYER}.attention.qkv.activation_scaling_factor", 3, "scales"),
    ("nvfp4", HF, f"{LAYER}.mlp.gate_proj.input_scale", 0, "scales"),
]


@pytest.mark.parametrize(("name", "output", "tensor", "change", "check"), DAMAGE)
def test_a_failure_names_the_figure_the_threshold_and_the_tensor(built, name, output, tensor, change, check):
    damage = with_tensor(tensor, change) if callable(change) else times(tensor, change)
    found = checks(damaged(built(name, output), damage))[check]
    assert found.result == "Failed"
    assert f", must be at most {found.threshold:g}: {tensor.rpartition('.')[0]}." in found.message


def test_a_norm_that_holds_awqs_scale_is_checked_through_the_layers_that_it_feeds(built):
    found = checks(damaged(built("int4_awq", HF), times(f"{LAYER}.post_attention_layernorm.weight", 3)))
    assert f"{LAYER}.mlp." in failures(found)["weights"]


@pytest.mark.parametrize(
    ("damage", "check", "evidence"),
    [
        (with_setting("config.json", "rope_theta", value=1e4), "config", "rope_theta is 10000.0, not 50000.0"),
        (with_setting("config.json", "num_hidden_layers", value=1), "config", "num_hidden_layers is 1, not 2"),
        (with_setting("config.json", "quantization_config", value=[1]), "config", "quantization_config"),
        (with_setting(QUANT_CONFIG, "quantization", "kv_cache_quant_algo", value=None), "config", "is None, not FP8"),
        (with_setting(QUANT_CONFIG, "quantization", "quant_algo", value="FP6"), "config", "quant_algo"),
        (
            with_setting(QUANT_CONFIG, "quantization", "exclude_modules", value=["*mlp"]),
            "files",
            "mlp.gate_proj.weight",
        ),
        (lambda folder: (folder / QUANT_CONFIG).unlink(), "config", "quant_algo is None, not FP8"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "files", "model.safetensors is truncated"),
    ],
)
def test_damaged_settings_and_files_are_named(built, damage, check, evidence):
    assert evidence in failures(checks(damaged(built("fp8", HF), damage)))[check]


def test_the_spec_sets_each_bound(built):
    job = damaged(built("fp8", HF), times(f"{LAYER}.mlp.down_proj.input_scale", 3))
    strict = {"max_weight_error": 0.01, "max_kl_divergence": 0, "max_perplexity_ratio": 0.5, "min_top1_agreement": 1}
    found = failures(checks(job, max_scale_factor=4, **strict))
    assert found.keys() - {"greedy-text"} == {
        *("weights", "logits-kl", "logits-top1", "perplexity", "general-kl", "general-perplexity")
    }


@pytest.mark.parametrize("output", [HF, RANKS])
def test_excluded_modules_must_be_the_sources(source, output):
    job = build(source, "fp8", output=output, quantization={"excludeModules": ["*.down_proj"]})
    assert not failures(checks(job))
    name = f"{LAYER}.mlp.down_proj.weight" if output == HF else f"{RANK_LAYER}.mlp.proj.weight"
    assert f"must be at most 0: {name}" in failures(checks(damaged(job, times(name, 1.01))))["weights"]


def with_modelopts_tensors(job, scratch):
    export_hf_checkpoint(quantized_model(job, "cpu"), export_dir=scratch)
    return damaged(job, lambda folder: shutil.copy(scratch / "model.safetensors", folder))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n == "w4a8_awq" else pytest.mark.full) for n in HF_FORMATS if n != "int4_wo"],
)
def test_the_tensors_of_modelopts_own_export_pass(built, tmp_path, name):
    assert not failures(checks(with_modelopts_tensors(built(name, HF), tmp_path)))


@pytest.mark.full
def test_modelopts_int4_export_fails_for_the_input_scales_that_the_loader_needs(built, tmp_path):
    found = failures(checks(with_modelopts_tensors(built("int4_wo", HF), tmp_path)))
    assert any("pre_quant_scale" in message for message in found.values())


@pytest.mark.parametrize(
    "layout",
    [Layout(2), pytest.param(Layout(4), marks=pytest.mark.full), pytest.param(Layout(1, 2, 2), marks=pytest.mark.full)],
    ids=str,
)
def test_ranks_compute_what_one_process_does(source, built, tmp_path, layout):
    kinds = [("w4a8_awq", HF), ("nvfp4", HF), ("int8_sq", RANKS), ("fp8", RANKS)]
    groups = {"w4a8_awq": {"quantization": {"groupSize": 128}}}  # A group then lies across ranks.
    jobs = {
        f"{name} {output} {ranks}": build(source, name, "fp8", output, parallelism=vars(ranks), **groups.get(name, {}))
        for name, output in kinds[layout.tensor > 2 :]
        for ranks in (Layout(), layout)
    }
    results = [checks_of(result) for result in validate_all(jobs, tmp_path).values()]
    for alone, together in zip(results[::2], results[1::2], strict=True):
        assert not failures(together)
        assert together["logits-kl"].value == pytest.approx(alone["logits-kl"].value, rel=0.1)


def test_random_weights_are_gated_by_weights_scales_and_finiteness(source):
    job = build(source, "fp8", "fp8", model={"config": model_config(**SMALL)})
    passed = {name for name, check in checks(job, max_kl_divergence=0).items() if check.result != "NotRun"}
    assert passed == {"config", "files", "tokenizer", "weights", "scales", "output-shape", "logits-finite"}
    assert not failures(checks(job, max_kl_divergence=0))
    found = checks(damaged(job, times(f"{LAYER}.mlp.up_proj.input_scale", float("nan"))))
    assert failures(found).keys() == {"scales", "logits-finite"}


def test_the_sources_results_are_computed_once_and_again_if_damaged(tmp_path, monkeypatch):
    job, loads, load = build(write_model(tmp_path / "model", **SMALL), "fp8"), [], SourceResults.load
    monkeypatch.setattr(SourceResults, "load", lambda *args: loads.append(args) or load(*args))
    runs, loaded = [], StreamedModel.loaded
    monkeypatch.setattr(StreamedModel, "loaded", lambda *args, **more: runs.append(args) or loaded(*args, **more))
    first, files = checks(job), sorted(Path(job.references_dir).iterdir())
    ran = len(runs)
    # Ranges in the build's type, and in float32 the states of the scored rows and the logits of the generated text.
    assert (len(files), len(loads)) == (3, 2)

    for file in files:
        os.utime(file, (0, 0))
    assert checks(job) == first
    # Only for its head.
    assert (len(loads), len(runs)) == (3, ran)
    assert all(file.stat().st_mtime for file in files)

    contents = [file.read_bytes() for file in files]
    files[0].write_bytes(contents[0][:-200])
    files[1].write_bytes(contents[1][:-200] + bytes([contents[1][-200] ^ 1]) + contents[1][-199:])
    files[2].write_bytes(contents[0])
    assert checks(job) == first
    assert [file.read_bytes() for file in files] == contents


# Each of these is named for a fault that users have reported of real builds.


def test_garbage_int8_kv(built):
    """A cache scale that is far too small flattens every key and value."""
    job = built("int8_wo", RANKS)
    for name in (
        f"transformer.layers.{n}.attention.{kind}_cache_scaling_factor" for n in "01" for kind in ("k", "v", "kv")
    ):
        job = damaged(job, times(name, 1 / 127))
    assert failures(checks(job)).keys() >= {"scales", "logits-kl", "greedy-text"}


def test_low_score_int8_kv(tmp_path):
    """Every scale is right, but one outlying channel of the keys leaves INT8 no precision for the others."""
    source = write_model(tmp_path / "model", "qwen2", num_key_value_heads=2, **SMALL)
    for layer in "01":
        name = f"model.layers.{layer}.self_attn.k_proj.bias"
        edit_tensor(source / "model.safetensors", name, lambda bias: bias.index_fill(0, torch.tensor(15), 500))
    assert not failures(checks(build(source, "int8_wo", "none", RANKS)))
    found = failures(checks(build(source, "int8_wo", "int8", RANKS)))
    assert "logits-kl" in found
    assert not found.keys() & {"weights", "scales"}
