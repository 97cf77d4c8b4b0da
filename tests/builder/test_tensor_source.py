"""The names and values that the writers and the gate both take from TensorSource, against transformers'."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.checkpoint.source import TensorSource
from tests.support.sources import tensors_in


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize("stacked", [True, False])
def test_tensors_take_the_names_and_values_that_transformers_saves(tmp_path, stacked, prefix):
    experts = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
    saved = tensors_in(folder := write_tiny_model(tmp_path / "saved", "qwen3_moe", seed=0, **experts))
    in_memory = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
    assert in_memory["model.layers.0.mlp.experts.gate_up_proj"].dim() == 3
    stored = {name.removeprefix(prefix): each.contiguous() for name, each in (in_memory if stacked else saved).items()}
    save_file(stored, tmp_path / "model.safetensors")

    source = TensorSource(tmp_path)
    torch.testing.assert_close(source.tensors(spelled_as=saved), saved, rtol=0, atol=0)
    assert source.tensors().keys() == source.tensors(spelled_as=stored).keys() == stored.keys()
