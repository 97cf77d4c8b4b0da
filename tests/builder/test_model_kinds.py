"""The gate on wrappers, score heads, embedding models, and caches that are not plain attention's."""

import pytest
import torch

from enginebuild_builder.modeling import emulation
from tests.support.architectures import save_tiny
from tests.support.gate import QUICK, checks, damaged, failures, times
from tests.support.sources import built, change_json, prepared, tensors_in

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


def test_without_an_image_prompt_the_text_is_judged_and_the_status_says_so(tmp_path):
    source = save_tiny("idefics3", tmp_path / "model")
    change_json(source / "chat_template.json", chat_template="{{ messages[0].role }}")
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
