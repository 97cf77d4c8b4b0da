"""PyTorchCheckpoints of architectures that the reference runtime lacks."""

from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from benchmarks.gate_builds import write_tiny_model
from tests.support.gate import QUICK, build, checks, damaged, failures, times, with_setting
from tests.support.sources import built

CONFIGS = {
    "gemma2": {"head_dim": 32, "sliding_window": 16},
    "granite": {},
    "starcoder2": {},
    "mixtral": {"num_local_experts": 2},
    "gpt2": {},
}


@pytest.mark.parametrize(
    ("family", "name", "kv_cache", "tensor", "check"),
    [
        ("gemma2", "int4_awq", "none", "model.layers.1.pre_feedforward_layernorm.weight", "weights"),
        ("granite", "fp8", "fp8", "model.layers.1.self_attn.k_proj.k_scale", "scales"),
        pytest.param(
            "starcoder2", "w4a8_awq", "fp8", "model.layers.1.mlp.c_fc.input_scale", "scales", marks=pytest.mark.full
        ),
        pytest.param(
            "mixtral",
            "fp8",
            "none",
            "model.layers.1.block_sparse_moe.experts.1.w2.weight_scale",
            "weights",
            marks=pytest.mark.full,
        ),
        pytest.param(
            "gpt2", "fp8", "none", "transformer.h.1.attn.c_proj.weight_scale", "weights", marks=pytest.mark.full
        ),
    ],
)
def test_a_quantized_checkpoint_gets_every_check(tmp_path, family, name, kv_cache, tensor, check):
    job = build(write_tiny_model(tmp_path / "model", family, seed=0, steps=10, **CONFIGS[family]), name, kv_cache)
    found = checks(job)
    assert {check.result for check in found.values()} == {"Passed"}, failures(found)
    assert found["logits-kl"].message == "2048 tokens in 8 rows; run by transformers, with quantization emulated"
    assert check in failures(checks(damaged(job, times(tensor, 4))))


def test_an_unquantized_checkpoint_gets_every_check(tmp_path):
    source, name = write_tiny_model(tmp_path / "model", "gpt2", seed=0), "transformer.h.1.mlp.c_proj.weight"
    job = built(source, validation=QUICK)

    def drop_tensor(folder: Path):
        tensors = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items() if key != name}
        save_file(tensors, folder / "model.safetensors")

    assert {check.result for check in checks(job).values()} == {"Passed"}
    assert failures(checks(damaged(job, times(name, 30)))).keys() >= {"weights", "logits-kl"}
    assert f"calls for the tensor {name}" in failures(checks(damaged(job, drop_tensor)))["files"]
    epsilon = with_setting("config.json", "layer_norm_epsilon", value=0.1)
    assert "layer_norm_epsilon is 0.1" in failures(checks(damaged(job, epsilon)))["config"]
