"""The gate on wrappers, score heads, embedding models, and caches that are not plain attention's."""

import json
import subprocess

import pytest
import torch
from safetensors.torch import save_file

from enginebuild_api.errors import BuildError
from enginebuild_builder.modeling import emulation
from enginebuild_builder.validate.source_results import SourceResults
from tests.support.architectures import save_tiny
from tests.support.cli import run_arguments
from tests.support.gate import HF, QUICK, checks, damaged, failures, times
from tests.support.sources import built, change_json, change_tensors, prepared, tensors_in

FP8 = {"format": "fp8"}


def test_a_wrapper_is_judged_on_images_too(tmp_path):
    job = built(save_tiny("idefics3", tmp_path / "model"), quantization=FP8, validation=QUICK)
    found = checks(job)
    assert not failures(found)
    assert found["image-kl"].value > 0
    blind = damaged(job, times("model.connector.modality_projection.proj.weight", -30))
    worse = checks(blind)
    assert worse["logits-kl"].value == found["logits-kl"].value
    assert worse["image-kl"].value > 3 * found["image-kl"].value


@pytest.mark.full
def test_a_wrapper_with_the_versions_of_the_tensorrt_llm_image(tmp_path, pytestconfig):
    source = save_tiny("idefics3", tmp_path / "model")
    config = json.loads((source / "config.json").read_text())
    change_json(source / "config.json", text_config=config["text_config"] | {"dtype": "bfloat16"})
    quantization = FP8 | {"calibration": {"samples": 4, "maxLength": 32}}
    arguments = run_arguments(tmp_path, output=HF, quantization=quantization, validation=QUICK)
    program = [pytestconfig.rootpath / "dev", "exec-compat", "python", "-m", "enginebuild_cli"]
    subprocess.run([*program, *arguments], check=True)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("chat_template.json", {"chat_template": "{{ messages[0].role }}"}),
        ("processor_config.json", {"image_seq_len": 9}),
    ],
)
def test_without_an_image_prompt_the_text_is_judged_and_the_status_says_so(tmp_path, file, change):
    source = save_tiny("idefics3", tmp_path / "model")
    change_json(source / file, **change)
    found = checks(built(source, quantization=FP8, validation=QUICK))
    assert not failures(found)
    assert found["image-kl"].result == "NotRun"
    assert "judged on text alone" in found["image-kl"].message


@pytest.mark.parametrize(
    ("model", "check", "prefix"), [("qwen3_classifier", "scores", "model."), ("qwen3_bare", "cosine-similarity", "")]
)
def test_a_model_that_writes_no_text_is_judged_on_its_vectors(tmp_path, model, check, prefix):
    job = built(save_tiny(model, tmp_path / "model"), quantization=FP8)
    found = checks(job)
    assert not failures(found)
    assert found[check].result == found["ranking"].result == "Passed"
    broken = damaged(job, times(f"{prefix}layers.0.mlp.down_proj.weight_scale", -30))
    assert {check, "ranking"} <= failures(checks(broken)).keys()


@pytest.mark.parametrize(
    ("model", "bound"),
    [("qwen3", "minRankAgreement"), ("qwen3_bare", "maxScoreError"), ("qwen3_classifier", "minCosineSimilarity")],
)
def test_a_bound_for_another_kind_of_model_is_refused(tmp_path, model, bound):
    report, _ = prepared(save_tiny(model, tmp_path / "model"), validation={bound: 0.5})
    assert report.failure.field == f"spec.validation.{bound}"


def test_only_the_attention_layers_of_a_hybrid_get_cache_scales(tmp_path):
    job = built(save_tiny("qwen3_5", tmp_path / "model"), quantization=FP8 | {"kvCache": "fp8"}, validation=QUICK)
    (key,) = (name for name in tensors_in(job.artifact_dir) if name.endswith("k_scale"))
    assert key == "model.language_model.layers.1.self_attn.k_proj.k_scale"
    assert not failures(checks(job))
    assert "scales" in failures(checks(damaged(job, times(key, 1e-4))))


def test_latent_attention_stores_no_cache_scale_and_its_rounding_is_emulated(tmp_path, monkeypatch):
    job = built(save_tiny("deepseek_v3", tmp_path / "model"), quantization=FP8 | {"kvCache": "fp8"}, validation=QUICK)
    assert not [name for name in tensors_in(job.artifact_dir) if name.endswith(("k_scale", "v_scale"))]
    assert not failures(checks(job))
    monkeypatch.setattr(emulation, "_as_cached", lambda _, scale, keys, values: (torch.zeros_like(keys), values))
    assert "logits-kl" in failures(checks(job))


@pytest.mark.parametrize(
    ("old", "new"),
    [("layers.0.", None), ("layers.0.", "layers.7."), (".self_attn.", ".attn."), ("model.layers.0.", "mtp.layers.0.")],
)
def test_cache_scales_that_are_missing_or_misplaced_fail(with_cache, old, new):
    def move(tensors):
        for name in [name for name in tensors if old in name and name.endswith(("k_scale", "v_scale"))]:
            scale = tensors.pop(name)
            tensors.update({name.replace(old, new): scale} if new else {})

    assert ("files" if new else "scales") in failures(checks(damaged(with_cache, lambda at: change_tensors(at, move))))


@pytest.fixture(scope="module")
def with_cache(tmp_path_factory):
    source = save_tiny("qwen3_moe", tmp_path_factory.mktemp("cache") / "model")
    return built(source, quantization=FP8 | {"kvCache": "fp8"}, validation=QUICK)


@pytest.mark.parametrize(("model", "pattern"), [("granitemoe", "*.experts"), ("nemotron_h", "model.layers.1")])
def test_experts_can_be_excluded_by_the_names_that_transformers_gives_them(tmp_path, model, pattern):
    job = built(
        save_tiny(model, tmp_path / "model"), quantization=FP8 | {"excludeModules": [pattern]}, validation=QUICK
    )
    assert not failures(checks(job))


@pytest.mark.parametrize(
    ("model", "validation", "field"),
    [
        ("qwen3_5", {"runtime": {"attentionWindow": 16}}, "runtime.attentionWindow"),
        ("deepseek_v4", {"beams": 2}, "beams"),
    ],
)
def test_a_task_that_the_models_cache_cannot_have_is_refused(tmp_path, model, validation, field):
    report, _ = prepared(save_tiny(model, tmp_path / "model"), validation=validation, limits={"maxBeamWidth": 2})
    assert report.failure.field == f"spec.validation.{field}"


def with_adapter(source, module, rows):
    (folder := source.parent / module).mkdir()
    name, generator = f"base_model.model.{module}", torch.Generator().manual_seed(0)
    shapes = {"A": (4, 384), "B": (rows, 4)}
    tensors = {f"{name}.lora_{kind}.weight": torch.randn(shape, generator=generator) for kind, shape in shapes.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"r": 4, "lora_alpha": 8, "target_modules": ["v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return prepared(source, lora={"adapters": [{"name": "a", "volume": {"claimName": "m", "path": module}}]})


def test_an_adapter_reaches_a_wrappers_decoder_under_any_prefix_or_is_refused(tmp_path):
    source = save_tiny("qwen3_vl", tmp_path / "model")

    def logits(prefix, rows=128, adapter=0):
        _, job = with_adapter(source, f"{prefix}.self_attn.v_proj", rows)
        return SourceResults(job, torch.device("cpu")).runner.scored([range(30, 50)], [20], adapter)[0][0]

    adapted = logits("model.language_model.layers.1")
    assert torch.equal(logits("model.layers.1"), adapted)
    assert not torch.allclose(logits("language_model.layers.1", adapter=None), adapted, atol=0.1)
    with pytest.raises(BuildError, match="fits no module"):
        logits("model.layers.0", rows=64)
    assert "outside the decoder" in with_adapter(source, "model.visual.layers.0.attn.v_proj", 128)[0].failure.text()
