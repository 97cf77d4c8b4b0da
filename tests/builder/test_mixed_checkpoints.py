"""`quantization.overrides`: what is written, and what the gate makes of a wrong declaration."""

import json
from pathlib import Path

import pytest
import torch
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from mpi4py import MPI

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.errors import BuildError
from enginebuild_builder.checkpoint.hf_config import quantization_config
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize.start import quantize
from tests.support.gate import build, checks, damaged, failures
from tests.support.quantize import quantize_here
from tests.support.sources import change_json, tensors_in

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 128}
ATTENTION = [{"modules": ["*.self_attn"], "format": "fp8"}, {"modules": ["*.1.self_attn.o_proj"], "format": "none"}]
QUERY, DOWN = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.down_proj"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    return {
        family: write_tiny_model(root / family, family, 0, **extra)
        for family, extra in (("llama", {}), ("granitemoe", EXPERTS))
    }


@pytest.fixture(scope="module")
def mixed(sources):
    return build(sources["llama"], "nvfp4", "fp8", quantization={"overrides": ATTENTION})


def declared(job):
    return json.loads(Path(job.artifact_dir, "hf_quant_config.json").read_text())


def test_each_module_has_its_format_and_an_entry_under_its_own_name(mixed):
    settings, tensors = declared(mixed)["quantization"], tensors_in(mixed.artifact_dir)
    kinds = {torch.uint8: {"quant_algo": "NVFP4", "group_size": 16}, torch.float8_e4m3fn: {"quant_algo": "FP8"}}
    weights = {name.removesuffix(".weight"): each for name, each in tensors.items() if name.endswith(".weight")}
    assert settings["quantized_layers"] == {
        name: kinds[each.dtype] for name, each in weights.items() if each.dtype in kinds
    }
    assert (settings["quant_algo"], settings["kv_cache_quant_algo"]) == ("MIXED_PRECISION", "FP8")
    assert (weights[QUERY].dtype, weights[DOWN].dtype) == (torch.float8_e4m3fn, torch.uint8)
    assert "model.layers.1.self_attn.o_proj" in settings["exclude_modules"]
    assert not failures(checks(mixed))


def test_config_json_has_modelopts_words_for_a_mixture(mixed):
    ours, theirs = quantization_config(declared(mixed)), convert_hf_quant_config_format(declared(mixed))
    for group in (*ours["config_groups"].values(), *theirs["config_groups"].values()):
        group["targets"].sort()
    assert ours == theirs


def test_bits_a_weight_are_those_of_the_files(mixed, tmp_path):
    job = mixed.replace(artifact_dir=str(tmp_path / "again"))
    choices = quantize(job, Group(MPI.COMM_SELF), lambda *_: None).quantization
    source = {name: each for name, each in tensors_in(job.source_dir).items() if name.endswith("_proj.weight")}
    size = sum(each.size for name, each in stored_tensors(Path(job.artifact_dir)).items() if "_proj." in name)
    assert choices.bits_per_weight == pytest.approx(8 * size / sum(each.numel() for each in source.values()), abs=0.01)
    assert [layer["self_attn.o_proj"] for layer in choices.formats] == ["fp8", "none"]


@pytest.mark.parametrize(
    ("family", "name", "overrides", "algorithms"),
    [
        ("granitemoe", "fp8", [{"modules": ["*.0.*.experts"], "format": "nvfp4"}], {"FP8", "NVFP4"}),
        pytest.param("granitemoe", "w4a8_awq", ATTENTION, {"FP8", "W4A8_AWQ"}, marks=pytest.mark.full),
        pytest.param(
            "llama",
            "int8_wo",
            [{"modules": ["*.mlp"], "format": "int4_awq"}],
            {"W8A16", "W4A16_AWQ"},
            marks=pytest.mark.full,
        ),
    ],
)
def test_other_mixtures_pass(sources, family, name, overrides, algorithms):
    job = build(sources[family], name, quantization={"overrides": overrides})
    entries = declared(job)["quantization"]["quantized_layers"]
    assert {each["quant_algo"] for each in entries.values()} == algorithms
    names = tensors_in(job.artifact_dir).keys()
    assert all(any(name.startswith(f"{module}.") for name in names) for module in entries)
    assert not failures(checks(job))


@pytest.mark.full
def test_plain_rounding_mixes_with_awq(sources):
    overrides = [{"modules": ["*.mlp"], "format": "w4a8_awq"}]
    assert not failures(
        checks(build(sources["llama"], "nvfp4", quantization={"algorithm": "max", "overrides": overrides}))
    )


def test_one_format_beside_none_is_declared_as_that_format(sources):
    job = build(sources["llama"], "none", quantization={"overrides": [{"modules": ["*.mlp"], "format": "fp8"}]})
    assert declared(job)["quantization"]["quant_algo"] == "FP8"
    assert not failures(checks(job))


def in_both_files(change):
    def damage(folder):
        file = json.loads((folder / "hf_quant_config.json").read_text())
        change(file["quantization"]["quantized_layers"])
        change_json(folder / "hf_quant_config.json", **file)
        change_json(folder / "config.json", quantization_config=quantization_config(file))

    return damage


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda entries: entries.pop(QUERY), QUERY),
        (lambda entries: entries.update({"model.layers.0.attn.q_proj": entries.pop(QUERY)}), QUERY),
        (lambda entries: entries.update({"model.layers.2.mlp.down_proj": entries[DOWN]}), "is no quantized module"),
        (lambda entries: entries.update({DOWN: entries[QUERY]}), DOWN),
        (lambda entries: entries[DOWN].update(group_size=32), "group_size is 32"),
    ],
    ids=["dropped", "misspelt", "idle", "other format", "group size"],
)
def test_a_wrong_entry_fails(mixed, change, said):
    assert said in " ".join(failures(checks(damaged(mixed, in_both_files(change)))).values())


def test_a_sound_mixture_that_the_spec_did_not_ask_for_fails(mixed):
    asked = mixed.spec.quantization
    other = asked.replace(overrides=[asked.overrides[0].replace(modules=["*.0.self_attn"]), asked.overrides[1]])
    job = mixed.replace(request=mixed.request.replace(spec=mixed.spec.replace(quantization=other)))
    assert "layers.1.self_attn.k_proj is declared as fp8" in failures(checks(job))["files"]


@pytest.mark.parametrize(
    ("pattern", "said"), [("*.q_proj", "joins"), ("*.experts.1", "joins the matrices"), ("*.attention", "matches no")]
)
def test_an_override_that_a_loader_would_not_follow_is_refused(sources, pattern, said):
    job = build(sources["granitemoe"], "fp8")
    overrides = job.spec.quantization.model_validate(
        {"format": "fp8", "overrides": [{"modules": [pattern], "format": "none"}]}
    )
    with pytest.raises(BuildError, match=f"overrides.*{said}"):
        quantize_here(job.replace(request=job.request.replace(spec=job.spec.replace(quantization=overrides))))
