"""Qwen3's rank files, whose layers have a norm on each head of the queries and of the keys."""

import pytest
from safetensors.torch import load_file, save_file

from tests.support.adapters import lora_spec, write_adapter
from tests.support.cli import ready
from tests.support.engines import build_engine
from tests.support.gate import HF, QUICK, RANKS, build, checks, damaged, failures, times, with_setting
from tests.support.models import write_model
from tests.support.sources import built, prepared

SMALL = {"num_hidden_layers": 2, "head_dim": 64}
NORM = "transformer.layers.1.attention.{}_layernorm.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("qwen3") / "model", "qwen3", **SMALL)


@pytest.mark.parametrize(
    ("output", "norm"), [(RANKS, NORM.format("k")), (HF, "model.layers.1.self_attn.k_norm.weight")]
)
def test_a_quantized_checkpoint_passes_and_a_wrong_norm_does_not(source, output, norm):
    job = build(source, "fp8", "fp8", output)
    assert not failures(checks(job))
    assert failures(checks(damaged(job, times(norm, 4)))).keys() >= {"weights", "logits-kl"}


def test_rank_files_that_leave_the_norms_out_fail_on_their_output(source):
    def as_qwen2(folder):
        tensors = load_file(path := folder / "rank0.safetensors")
        kept = {
            name: each.clone()
            for name, each in tensors.items()
            if not name.endswith(("q_layernorm.weight", "k_layernorm.weight"))
        }
        save_file(kept, path)
        with_setting("config.json", "qwen_type", value="qwen2")(folder)

    job = built(source, output=RANKS, validation=QUICK)
    assert checks(job)["logits-kl"].value < 1e-5
    assert failures(checks(damaged(job, as_qwen2))).keys() >= {"config", "logits-kl"}


def test_an_engine_with_an_adapter_is_validated(source):
    write_adapter(source.parent / "adapter", source)
    status = build_engine(source.parent, lora=lora_spec("adapter"), validation=QUICK)
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    assert {check["result"] for check in status["validation"]["checks"]} == {"Passed"}


def test_a_bias_that_tensorrt_llm_has_no_place_for_is_refused_in_preflight(tmp_path):
    report, job = prepared(write_model(tmp_path / "model", "qwen3", attention_bias=True, **SMALL), output=RANKS)
    assert not job
    assert "a bias on the attention's output" in report.failure.text()
