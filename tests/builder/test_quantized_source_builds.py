"""Builds of quantized sources pass the gate, carried through or quantized again, and damaged copies do not."""

import json
from pathlib import Path

import pytest
import torch

from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.checkpoint.stored_forms import is_cache_scale, quantized_weights
from tests.support.gate import QUICK, checks, damaged, failures
from tests.support.models import write_model
from tests.support.quantized_sources import SOURCES, source_of
from tests.support.sources import built, change_tensors, tensors_in

QUICKEST = ("block FP8", "MXFP4", "ModelOpt's mixed precision")
EACH = [pytest.param(name, marks=[pytest.mark.full] * (name not in QUICKEST)) for name in SOURCES]


def with_one_bit_changed(role):
    def damage(folder):
        name = next(iter(quantized_weights(folder, stored_tensors(folder)).values())).parts[role]
        change_tensors(folder, lambda tensors: tensors[name].reshape(-1).view(torch.uint8)[0].bitwise_xor_(1))

    return damage


@pytest.mark.parametrize("name", EACH)
def test_carried_through_it_passes_and_one_changed_bit_fails(tmp_path, name):
    job = built(source_of(name, tmp_path), validation=QUICK)
    assert failures(checks(job)) == {}
    for role in ("weight", "scale"):
        assert "weights" in failures(checks(damaged(job, with_one_bit_changed(role))))


@pytest.mark.parametrize("name", EACH)
def test_quantized_again_it_passes_and_keeps_nothing_of_its_old_form(tmp_path, name):
    source = source_of(name, tmp_path)
    job = built(source, quantization={"format": "fp8"}, validation=QUICK)
    artifact = Path(job.artifact_dir)
    assert failures(checks(job)) == {}
    weights = quantized_weights(artifact, stored := stored_tensors(artifact)).values()
    assert {(each.codes, *sorted(each.parts)) for each in weights} == {("e4m3", "input_scale", "scale", "weight")}
    assert not any(map(is_cache_scale, stored))
    assert not any((artifact / file).exists() for file in ("quant_cfg.json", "recipe.yaml"))
    config = json.loads((artifact / "config.json").read_text())
    assert config.pop("quantization_config")["quant_algo"] == "FP8"
    assert "quantization_config" not in json.dumps(config)


@pytest.mark.full
@pytest.mark.parametrize(
    "quantization",
    [{"format": name} for name in ("fp8_row", "fp8_block", "nvfp4", "int4_awq", "w4a8_awq", "int8_wo")]
    + [{"format": "fp8", "kvCache": "fp8"}, {"kvCache": "fp8"}],
    ids=str,
)
def test_our_own_artifacts_are_sources_too(tmp_path, quantization):
    first = built(write_model(tmp_path / "model", num_hidden_layers=1), quantization=quantization)
    source = Path(first.artifact_dir).rename(tmp_path / "published")
    assert failures(checks(built(source, validation=QUICK))) == {}
    again = built(source, quantization={"format": "fp8_row"}, validation=QUICK)
    assert failures(checks(again)) == {}
    assert not [name for name in tensors_in(again.artifact_dir) if name.endswith(("input_scale", "k_scale"))]


def test_a_source_whose_scale_is_not_finite_does_not_pass_for_being_copied_well(tmp_path):
    source = source_of("block FP8", tmp_path)
    change_tensors(source, lambda tensors: tensors["model.layers.0.mlp.up_proj.weight_scale_inv"][0].fill_(torch.nan))
    assert failures(checks(built(source, validation=QUICK)))


@pytest.mark.parametrize(("first", "then"), [("fp8", "fp8"), ("fp8", "fp8_block"), ("fp8_block", "fp8")])
def test_a_source_that_some_scale_would_round_without_loss_still_passes(tmp_path, first, then):
    """Rank files give joined modules one scale, where the source had one for each."""
    job = built(write_model(tmp_path / "model", num_hidden_layers=1), quantization={"format": first})
    source = Path(job.artifact_dir).rename(tmp_path / "published")
    output = "TensorRTCheckpoint" if then == "fp8" else "PyTorchCheckpoint"
    assert failures(checks(built(source, quantization={"format": then}, output=output, validation=QUICK))) == {}
