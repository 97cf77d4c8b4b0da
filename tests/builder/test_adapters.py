"""What prepare makes of adapters."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from enginebuild_api.errors import Reason
from enginebuild_api.models.adapters import read_adapter
from enginebuild_api.models.shape import read_shape
from tests.support.adapters import QKV, lora_spec, write_adapter
from tests.support.models import model_config, write_model
from tests.support.tasks import prepare_in

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
ATTENTION = ["attn_k", "attn_q", "attn_v"]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", **SMALL)


def refusal(folder, reason=Reason.ADAPTER_MISMATCH):
    report, job = prepare_in(folder, lora=lora_spec("adapter"))
    assert (job, report.failure.reason) == (None, reason)
    assert report.failure.text().startswith("spec.lora.adapters[0]: ")
    return report.failure.text()


@pytest.mark.parametrize(
    ("settings", "rank", "modules"),
    [
        ({}, 8, ATTENTION),
        ({"target_modules": r".*\.self_attn\.(q|k|v)_proj"}, 8, ATTENTION),
        ({"target_modules": ["self_attn.q_proj", "k_proj", "v_proj", "query_key_value", "w1"]}, 8, ATTENTION),
        ({"target_modules": "all-linear"}, 8, ["attn_dense", *ATTENTION, "mlp_4h_to_h", "mlp_gate", "mlp_h_to_4h"]),
        ({"rank_pattern": {"k_proj": 32}, "use_rslora": True, "alpha_pattern": {"q_proj": 16}}, 32, ATTENTION),
    ],
)
def test_the_rank_and_the_modules_are_read(tmp_path, model, settings, rank, modules):
    write_adapter(tmp_path / "adapter", model, modules=QKV, **settings)
    (adapter,) = prepare_in(tmp_path, lora=lora_spec("adapter"))[1].adapters
    assert (adapter.rank, adapter.modules) == (rank, modules)


@pytest.mark.parametrize(
    ("config", "module"),
    [
        ({"architectures": ["Phi3ForCausalLM"]}, "attn_qkv"),
        ({"architectures": ["MixtralForCausalLM"], "num_local_experts": 4}, "moe_gate"),
    ],
)
def test_all_linear_means_the_models_own_modules(config, module):
    settings = {"r": 8, "lora_alpha": 8, "target_modules": "all-linear"}
    modules = read_adapter("field", settings, read_shape(model_config(**config))).modules
    assert module in modules
    assert "mlp_gate" not in modules


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("modules_to_save", ["lm_head"]),
        ("alpha_pattern", {"q_proj": 64}),
        ("bias", "all"),
        ("init_lora_weights", "pissa_niter_4"),
        ("peft_type", "IA3"),
        ("lora_alpha", None),
        ("target_modules", "("),
        ("target_modules", ["c_attn"]),
        ("target_modules", ["q_proj"]),
        ("target_modules", None),
    ],
)
def test_a_setting_that_an_engine_would_not_honour_is_refused(tmp_path, model, key, value):
    write_adapter(tmp_path / "adapter", model, **{key: value})
    assert key in refusal(tmp_path)


@pytest.mark.parametrize(
    ("other", "evidence"),
    [
        ({"hidden_size": 128}, "is 128 wide"),
        ({"num_key_value_heads": 2}, "is 16 wide, and the model's k_proj 32"),
        ({"num_hidden_layers": 3}, "beyond the model's 2 layers"),
    ],
)
def test_an_adapter_of_another_model_is_refused(tmp_path, model, other, evidence):
    write_adapter(tmp_path / "adapter", write_model(tmp_path / "other", **SMALL | other), modules=QKV)
    assert evidence in refusal(tmp_path)


@pytest.mark.parametrize(
    ("changes", "evidence"),
    [
        ({f"{QUERY}.lora_B.weight": None}, "of the same rank"),
        ({f"{QUERY}.lora_B.weight": np.zeros((64, 4))}, "of the same rank"),
        ({f"{QUERY}.lora_A.weight": np.zeros((16, 64)), f"{QUERY}.lora_B.weight": np.zeros((64, 16))}, "at most 8"),
        ({f"{QUERY}.lora_A.weight": np.zeros((8, 64), np.int8)}, "is of type I8"),
        ({f"{QUERY}.lora_magnitude_vector": np.zeros(64)}, "no place for"),
        ({"base_model.model.lm_head.lora_A.weight": np.zeros((8, 64))}, "no place for"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tmp_path, model, changes, evidence):
    path = write_adapter(tmp_path / "adapter", model) / "adapter_model.safetensors"
    save_file({name: array for name, array in (load_file(path) | changes).items() if array is not None}, path)
    assert evidence in refusal(tmp_path)


def test_a_truncated_adapter_is_named(tmp_path, model):
    path = write_adapter(tmp_path / "adapter", model) / "adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-10])
    assert "truncated" in refusal(tmp_path, Reason.SOURCE_CORRUPT)
