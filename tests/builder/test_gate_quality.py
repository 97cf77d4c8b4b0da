"""What the gate scores, in which type, and against which bounds."""

import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from benchmarks.corruptions import edit_tensor
from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tolerances import tolerances_of
from tests.support.adapters import QKV, lora_spec, write_adapter
from tests.support.gate import HF, QUICK, RANKS, build, checks, damaged, failures
from tests.support.models import write_model
from tests.support.tasks import checkpoint_job, prepare_in

SMALL = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}


def write_as(architecture, folder, **config):
    """Granite has Llama's tensors, and transformers runs it."""
    path = write_model(folder, **SMALL, **config) / "config.json"
    named = {"architectures": [f"{architecture}ForCausalLM"], "model_type": architecture.lower()}
    path.write_text(json.dumps(json.loads(path.read_text()) | named))
    return folder


@given(st.sampled_from([*FORMATS]), st.sampled_from([*KV_CACHE_FORMATS]))
def test_no_format_may_lose_more_than_the_one_default_bound(name, kv_cache):
    spec = {"model": {"volume": {"claimName": "m"}}, "quantization": {"format": name, "kvCache": kv_cache}}
    bounds = tolerances_of(EngineBuildSpec.model_validate(spec | {"output": RANKS}))
    tighter = {("none", "none"): (0.01, 1.06), ("int8_wo", "none"): (0.03, 1.08), ("fp8", "none"): (0.15, 1.22)}
    assert bounds.max_kl_divergence <= 0.25
    assert bounds.max_perplexity_ratio <= 1.25
    if (name, kv_cache) in tighter:
        assert (bounds.max_kl_divergence, bounds.max_perplexity_ratio) == tighter[name, kv_cache]


def test_narrow_calibration_fails_on_general_text(tmp_path):
    """Letters excite a channel that digits leave silent, so the scales of a column of numbers clip all prose."""
    source = write_model(tmp_path / "model", **SMALL)

    def by_kind(table):
        table[:, :4] = 0
        table[ord("a") : ord("z") + 1, :4] = 8
        return table

    edit_tensor(source / "model.safetensors", "model.embed_tokens.weight", by_kind)
    (tmp_path / "dates.csv").write_text("text\n" + "".join(f"2024-03-{day:02}\n" for day in range(1, 29)))
    dates = {"samples": 16, "dataset": {"volume": {"claimName": "all", "path": "dates.csv"}}}
    own_words = {"prompts": ["2024-03-"], "newTokens": 2}
    job = build(source, "int8_sq", output=RANKS, quantization={"calibration": dates}, validation=own_words)
    assert failures(checks(job)).keys() & {"general-kl", "logits-kl", "perplexity", "scales"} == {"general-kl"}
    assert not failures(checks(build(source, "int8_sq", output=RANKS)))


def test_a_bound_on_perplexity_is_enforced_without_quantization_or_a_data_set(tmp_path):
    write_model(tmp_path / "model", **SMALL)
    job = checkpoint_job(tmp_path, tmp_path / "artifact", validation=QUICK)
    assert not failures(checks(job))
    assert failures(checks(job, max_perplexity_ratio=0.9)).keys() == {"general-perplexity"}


def test_rows_too_short_to_score_are_refused(tmp_path):
    write_model(tmp_path / "model", **SMALL)
    (tmp_path / "letters.txt").write_text("a\nb\nc\n")
    dataset = {"volume": {"claimName": "models", "path": "letters.txt"}}
    with pytest.raises(BuildError, match=r"spec\.validation\.dataset: no row has the two tokens"):
        checks(checkpoint_job(tmp_path, tmp_path / "artifact", validation=QUICK | {"dataset": dataset}))


def test_a_source_that_runs_out_of_memory_is_no_pass(tmp_path, monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError

    write_model(tmp_path / "model", **SMALL)
    job = checkpoint_job(tmp_path, tmp_path / "artifact", validation=QUICK | {"longPrompts": {"tokens": 50}})
    monkeypatch.setattr(Oracle, "logits", no_room)
    with pytest.raises(BuildError, match="long-prompts, so nothing was compared") as raised:
        checks(job)
    assert raised.value.reason is Reason.GPU_OUT_OF_MEMORY


def in_the_residual_stream(tensors):
    """Each term fits float16, and their sum does not."""
    tensors["model.embed_tokens.weight"][:, 0] = 40000
    tensors["model.layers.0.self_attn.o_proj.bias"][0] = 40000


def in_the_gated_product(tensors):
    """The layer after it brings the values back into range."""
    for name, factor in (("gate", 400), ("up", 400), ("down", 1 / 4096)):
        tensors[f"model.layers.1.mlp.{name}_proj.weight"] *= factor


def in_a_norm(tensors):
    tensors["model.layers.0.input_layernorm.weight"][:] = 50000
    for name in "qkv":
        tensors[f"model.layers.0.self_attn.{name}_proj.weight"] /= 4096


@pytest.mark.parametrize("place", [in_the_residual_stream, in_the_gated_product, in_a_norm])
@pytest.mark.parametrize("architecture", ["Llama", "Granite"], ids=["reference runtime", "transformers"])
def test_float16_overflow_fails_wherever_it_is_and_however_inputs_are_clipped(tmp_path, architecture, place):
    source = write_as(architecture, tmp_path / "model", attention_bias=True)
    tensors = {name: each.clone() for name, each in load_file(source / "model.safetensors").items()}
    place(tensors)
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    spec = {"output": HF, "validation": QUICK}
    assert not failures(checks(checkpoint_job(tmp_path, tmp_path / "wide", dtype="bfloat16", **spec)))
    found = failures(checks(checkpoint_job(tmp_path, tmp_path / "narrow", dtype="float16", **spec)))
    assert found["overflow"].endswith("in float16")


def test_a_quantized_model_that_fits_float16_passes_in_transformers(tmp_path):
    source = write_tiny_model(tmp_path / "model", "granite", seed=0)
    found = checks(build(source, "w4a8_awq", "fp8", dtype="float16"))
    assert not failures(found)
    assert (found["overflow"].result, found["overflow"].value) == ("Passed", 0)


@pytest.fixture(scope="module")
def with_adapters(tmp_path_factory):
    """Of an architecture that transformers runs."""
    root = tmp_path_factory.mktemp("adapters")
    model = write_as("Granite", root / "model")
    for seed, name in enumerate(("one", "other")):
        write_adapter(root / name, model, modules=QKV, seed=seed)
    settings = QUICK | {"runtime": {"attentionWindow": 8}}
    spec = {"output": HF, "dtype": "float16", "lora": lora_spec("one", "other"), "validation": settings}
    return checkpoint_job(root, root / "artifact", **spec)


def test_transformers_runs_each_adapter_and_the_window(with_adapters):
    found = checks(with_adapters)
    assert {check.result for check in found.values()} == {"Passed"}, failures(found)
    assert max(found["adapters-alone"].value, found["adapters-mixed"].value) < 1e-5


def test_transformers_runs_the_artifacts_own_copy_of_an_adapter(with_adapters):
    def strengthen(folder):
        path = folder / "lora/1/adapter_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"lora_alpha": 64}))

    assert failures(checks(damaged(with_adapters, strengthen)))["adapters-alone"].endswith("adapter other")


@pytest.mark.parametrize("architecture", ["Llama", "Granite"], ids=["reference runtime", "transformers"])
def test_an_adapter_that_overflows_float16_fails(tmp_path, architecture):
    write_adapter(tmp_path / "loud", write_as(architecture, tmp_path / "model"), modules=["v_proj"], strength=5e4)
    spec = {"output": HF, "dtype": "float16", "lora": lora_spec("loud"), "validation": QUICK}
    found = failures(checks(checkpoint_job(tmp_path, tmp_path / "artifact", **spec)))
    assert found.keys() >= {"overflow", "adapters-alone"}
    assert "logits-kl" not in found


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_one_value_of_an_adapter_that_is_not_finite_ends_the_build_in_prepare(tmp_path, value):
    file = write_adapter(tmp_path / "nightly", write_model(tmp_path / "model", **SMALL)) / "adapter_model.safetensors"
    name = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"
    edit_tensor(Path(file), name, lambda tensor: tensor.flatten().index_fill(0, torch.tensor(9), value).view_as(tensor))
    report, job = prepare_in(tmp_path, lora=lora_spec("nightly"), validation={"skip": True})
    assert (job, report.failure.reason) == (None, Reason.SOURCE_CORRUPT)
    assert f"spec.lora.adapters[0]: {name} holds NaN or infinity" in report.failure.text()
