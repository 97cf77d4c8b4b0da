"""Four-bit builds under the default algorithm: the same kind of files as ModelOpt's, with less loss."""

import shutil
from pathlib import Path

import pytest
import torch

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.modeling.codecs import unpack_fp4
from enginebuild_builder.modeling.reference import linear
from tests.support.gate import HF, QUICK, RANKS, build, checks, damaged, failures, with_tensor
from tests.support.sources import change_tensors, tensors_in

EXPERTS = {"head_dim": 32, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
LOUD = 5
NORM = "model.layers.0.input_layernorm.weight"
UP, DOWN = "model.layers.0.mlp.up_proj.weight", "model.layers.0.mlp.down_proj.weight"
CALIBRATION = {"calibration": {"samples": 8, "maxLength": 128}}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Trained a little. As in real models, one channel that a norm gives is far louder than the rest."""
    root = tmp_path_factory.mktemp("gptq")
    found = {"llama": write_tiny_model(root / "llama", "llama", 0, steps=20)}
    found["qwen3_moe"] = write_tiny_model(root / "qwen3_moe", "qwen3_moe", 0, steps=20, **EXPERTS)
    for folder in found.values():
        change_tensors(folder, lambda tensors: tensors[NORM][LOUD].mul_(30))
    return found


def form_of(job):
    return {name: (each.dtype, each.shape) for name, each in tensors_in(job.artifact_dir).items()}


@pytest.mark.parametrize(
    ("family", "name", "output"),
    [
        ("llama", "nvfp4", HF),
        ("llama", "int4_awq", RANKS),
        ("qwen3_moe", "w4a8_awq", HF),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                *(("llama", name, HF) for name in ("int4_awq", "w4a8_awq", "int4_wo")),
                ("llama", "w4a8_awq", RANKS),
                ("qwen3_moe", "nvfp4", HF),
                ("qwen3_moe", "int4_awq", RANKS),
            ]
        ),
    ],
)
def test_the_files_have_the_presets_form_and_lose_less(sources, family, name, output):
    # NVFP4's experts are not smoothed, so what rounding their inputs loses stays: about half of it all.
    share = 0.9 if name == "nvfp4" and family != "llama" else 0.8
    # With the default of 2,048 tokens, a figure's standard error is a third of it.
    scored = QUICK | {"tokens": 16384}
    ours, plain = (
        build(sources[family], name, output=output, quantization=CALIBRATION | extra, validation=scored)
        for extra in ({}, {"algorithm": "max"})
    )
    assert form_of(ours) == form_of(plain)
    for file in Path(plain.artifact_dir).glob("*config.json"):
        assert file.read_text() == Path(ours.artifact_dir, file.name).read_text()
    found, before = checks(ours), checks(plain)
    assert not failures(found)
    assert found["logits-kl"].value < share * before["logits-kl"].value


@pytest.mark.full
def test_nvfp4_rank_files_have_the_presets_form_and_nearer_weights(sources):
    """They are not smoothed, so in this model the loud channel's rounding decides the divergence either way."""
    ours, plain = (
        build(sources["llama"], "nvfp4", output=RANKS, quantization=CALIBRATION | extra)
        for extra in ({}, {"algorithm": "max"})
    )
    assert form_of(ours) == form_of(plain)
    found, before = checks(ours), checks(plain)
    assert not failures(found)
    assert found["weights"].value < before["weights"].value


@pytest.fixture(scope="module")
def nvfp4(sources, tmp_path_factory):
    source = shutil.copytree(sources["llama"], tmp_path_factory.mktemp("nvfp4") / "model")
    change_tensors(source, lambda tensors: [tensors[name][LOUD].mul_(10) for name in (UP, UP.replace("up", "gate"))])
    return build(source, "nvfp4", quantization=CALIBRATION)


def test_nvfp4_folds_powers_of_two_into_the_norm(nvfp4):
    factors = tensors_in(nvfp4.artifact_dir)[NORM].float() / tensors_in(nvfp4.source_dir)[NORM].float()
    assert factors[LOUD] <= 0.5
    assert torch.equal(factors.log2(), factors.log2().round())


@pytest.mark.parametrize(
    ("steps", "said"), [(1, NORM), (128, "column 40"), (-128, "column 40"), (256, "layers.0.self_attn")]
)
def test_one_bit_in_one_channel_of_a_smoothed_norm_is_caught(nvfp4, steps, said):
    """128 steps of bfloat16 are a power of two, which smoothing too may be."""

    def nudge(norm):
        norm.view(torch.int16)[40] += steps
        return norm

    assert said in failures(checks(damaged(nvfp4, with_tensor(NORM, nudge))))["weights"]


def test_a_fault_that_the_weights_own_error_hides_shows_in_the_layers_output(nvfp4):
    def halve_loud_column(packed):
        codes = packed[:, LOUD // 2]
        # The odd column is a byte's high half. Two codes less is half, from 2 up.
        codes -= 32 * (unpack_fp4(packed)[:, LOUD].abs() >= 2).byte()
        return packed

    message = failures(checks(damaged(nvfp4, with_tensor(DOWN, halve_loud_column))))["weights"]
    assert f"the output of {DOWN}" in message


def test_plain_rounding_passes_under_a_spec_that_names_no_algorithm(sources):
    """As what an earlier release stored does."""
    plain = build(sources["llama"], "nvfp4", quantization={"algorithm": "max"})
    doubled = with_tensor(NORM, lambda norm: norm * torch.eye(len(norm))[40].add(1).to(norm))
    assert NORM in failures(checks(damaged(plain, doubled)))["weights"]
    unset = plain.spec.replace(quantization=plain.spec.quantization.replace(algorithm=None))
    assert not failures(checks(plain.replace(request=plain.request.replace(spec=unset))))


@pytest.mark.parametrize("name", ["int4_awq", "nvfp4"])
def test_the_estimate_counts_the_groups_scales_as_the_files_hold_them(sources, name):
    job = build(sources["llama"], name, "none", HF, quantization=CALIBRATION)
    stored = sum(each.nbytes for key, each in tensors_in(job.artifact_dir).items() if "pre_quant" not in key)
    assert job.resolved.estimates.weights_bytes == pytest.approx(stored, rel=0.002)


@pytest.mark.parametrize("room", [0, 1 << 30])
def test_a_streamed_artifact_gives_the_same_figures_with_its_layers_kept_or_not(nvfp4, monkeypatch, room):
    whole, needs = checks(nvfp4), []
    monkeypatch.setattr(linear, "_WIDEN_UP_TO_BYTES", 0)
    monkeypatch.setattr(linear, "spare_memory", lambda _, needed: needs.append(needed) or room)
    assert checks(nvfp4) == whole
    assert needs
