"""The names and values that the writers and the gate both take from TensorSource, against transformers'."""

from unittest import mock

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.checkpoint import mapped
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.weights import Views, Weights
from tests.support.sources import tensors_in


@pytest.mark.parametrize("form", ["apart", "stacked", "transposed"])
def test_tensors_take_the_names_and_values_that_transformers_saves(tmp_path, form):
    experts = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
    saved = tensors_in(folder := write_tiny_model(tmp_path / "saved", "qwen3_moe", seed=0, **experts))
    in_memory = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
    assert in_memory["model.layers.0.mlp.experts.gate_up_proj"].dim() == 3
    turned = {name: each.mT if each.dim() == 3 else each for name, each in in_memory.items()}
    stored = {"apart": saved, "stacked": in_memory, "transposed": turned}[form]
    save_file({name: each.contiguous() for name, each in stored.items()}, tmp_path / "model.safetensors")

    weights = Weights.of(TensorSource(tmp_path), torch.device("cpu"), torch.bfloat16)
    for found in (weights, Views(weights)):
        torch.testing.assert_close(dict(found), saved, rtol=0, atol=0)
    torch.testing.assert_close({name: weights[name] for name in stored}, dict(stored), rtol=0, atol=0)


@given(st.integers(0, 39), st.integers(0, 29), st.booleans())
def test_a_fetched_slice_has_the_values_of_the_mapped_one(tmp_path_factory, row, column, turned):
    folder, whole = tmp_path_factory.mktemp("fetch"), torch.arange(2400.0).view(2, 40, 30)
    save_file({"a": torch.ones(3), "b": whole}, folder / "model.safetensors")
    views = [each[1, row:, column:] for each in (TensorSource(folder).mapped["b"], whole)]
    with mock.patch.multiple(mapped, PIECE_BYTES=256, _LEAST_BYTES=1):
        (found,) = mapped.fetch([views[0].T if turned else views[0]], torch.device("cpu"))
    assert torch.equal(found.T if turned else found, views[1])
    assert found.data_ptr() != views[0].data_ptr()


@given(st.lists(st.tuples(st.integers(0, 200), st.sampled_from([torch.uint8, torch.bfloat16, torch.float32]))))
def test_tensors_of_any_size_are_fetched_together(tmp_path_factory, kinds):
    tensors = {str(number): (torch.arange(size) + number).to(dtype) for number, (size, dtype) in enumerate(kinds)}
    save_file(tensors | {"other": torch.ones(1)}, (folder := tmp_path_factory.mktemp("fetch")) / "model.safetensors")
    with mock.patch.multiple(mapped, PIECE_BYTES=768, _LEAST_BYTES=16):
        found = mapped.fetch(list(map(TensorSource(folder).mapped.get, tensors)), torch.device("cpu"))
    torch.testing.assert_close(found, list(tensors.values()), rtol=0, atol=0)
