"""The source's ranges, measured a layer at a time."""

import random

import pytest
import torch

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.modeling.offload import offloaded
from enginebuild_builder.validate import probes
from enginebuild_builder.validate.source_model import load_source_model

CPU = torch.device("cpu")
SEQUENCES = [random.Random(length).choices(range(320), k=length) for length in range(3, 40, 3)]


@pytest.fixture(autouse=True)
def small_passes(monkeypatch):
    """The sequences make five batches, some of them padded."""
    monkeypatch.setitem(probes._TOKENS_IN_A_PASS, "cpu", 320)


def load(folder, family="llama", **config):
    return offloaded(load_source_model(write_tiny_model(folder / "model", family, seed=0, **config), False), CPU)


def loaded_weights(layer):
    """Grows by the memory that holds the layer's weight in each call."""
    loaded = []
    layer.register_forward_pre_hook(lambda *_: loaded.append(layer.weight.data))
    return loaded


def copies(loaded):
    return len({weight.data_ptr() for weight in loaded})


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_ranges_are_those_of_whole_passes_and_each_weight_is_loaded_once(tmp_path, monkeypatch, family, cache):
    model = load(tmp_path, family)
    loaded = loaded_weights(model.model.layers[1].mlp.down_proj)
    found = probes.measure_ranges(model, SEQUENCES, CPU, cache)
    assert (len(loaded), copies(loaded)) == (5, 1)
    assert len(found) == 2 * (7 + 2 * cache)

    monkeypatch.setattr(probes, "runs_by_layer", lambda *_: False)
    torch.testing.assert_close(found, probes.measure_ranges(model, SEQUENCES, CPU, cache))


def test_batches_that_do_not_fit_one_pass_take_more(tmp_path, monkeypatch):
    model = load(tmp_path)
    expected = probes.measure_ranges(model, SEQUENCES, CPU, cache=True)
    monkeypatch.setattr(probes, "_MORE", 1)
    loaded = loaded_weights(model.model.layers[1].mlp.down_proj)
    torch.testing.assert_close(probes.measure_ranges(model, SEQUENCES, CPU, cache=True), expected)
    assert (len(loaded), copies(loaded)) == (5, 2)


@pytest.mark.parametrize(("family", "config"), [("mistral", {"sliding_window": 8}), ("gemma", {})])
def test_a_filled_window_or_another_architecture_takes_whole_passes(tmp_path, family, config):
    model = load(tmp_path, family, **config)
    loaded = loaded_weights(model.model.layers[1].mlp.down_proj)
    probes.measure_ranges(model, SEQUENCES, CPU, cache=True)
    assert len(loaded) == copies(loaded) == 2


@pytest.mark.parametrize("failing", ["model.embed_tokens", "model.layers.1.mlp.down_proj"])
def test_a_failure_leaves_no_weight_on_the_device_and_the_model_whole(tmp_path, failing):
    def fail(*_):
        raise torch.OutOfMemoryError

    model = load(tmp_path)
    expected = probes.last_logits(model, SEQUENCES[:1], [1], CPU)
    with model.get_submodule(failing).register_forward_hook(fail), pytest.raises(torch.OutOfMemoryError):
        probes.measure_ranges(model, SEQUENCES, CPU, cache=True)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    torch.testing.assert_close(probes.last_logits(model, SEQUENCES[:1], [1], CPU), expected)
