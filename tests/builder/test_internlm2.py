"""InternLM2 against its published arithmetic, written out with no code of the product's.

test_task_checks.py then compares converted checkpoints with the Llama that is checked here.
"""

import json

import numpy as np
import pytest
import torch

from enginebuild_api.errors import BuildError
from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.contents import checked_source
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.checkpoint.native_tensors import unused_tensors
from enginebuild_builder.validate.source_model import load_source_model
from tests.support.cli import enginebuild, run_arguments
from tests.support.convert import shape_in
from tests.support.models import model_config, read_weights, write_model

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_key_value_heads": 2}
PROMPT = list(range(40, 70))


def own_logits(folder, tokens):
    config = json.loads((folder / "config.json").read_text())
    weights = {name: array.astype(np.float64) for name, array in read_weights(folder).items()}
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size, count = config["hidden_size"] // heads, len(tokens)
    positions = np.arange(count) / config.get("rope_scaling", {"factor": 1})["factor"]
    angles = np.tile(np.outer(positions, config["rope_theta"] ** (-np.arange(0, size, 2) / size)), 2)

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return weights[f"{name}.weight"] * x / np.sqrt((x**2).mean(-1, keepdims=True) + config["rms_norm_eps"])

    def rotated(x):
        return x * np.cos(angles) + np.hstack([-x[:, size // 2 :], x[:, : size // 2]]) * np.sin(angles)

    def attended(query, key, value):
        scores = np.tril(np.exp(rotated(query) @ rotated(key).T / size**0.5))
        return scores / scores.sum(-1, keepdims=True) @ value

    x = weights["model.tok_embeddings.weight"][tokens]
    for layer in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
        fused = linear(f"{layer}.attention.wqkv", norm(f"{layer}.attention_norm", x))
        groups = fused.reshape(count, kv_heads, -1, size).transpose(1, 2, 0, 3)
        outputs = [attended(query, key, value) for *queries, key, value in groups for query in queries]
        x = x + linear(f"{layer}.attention.wo", np.hstack(outputs))
        gate, up = (linear(f"{layer}.feed_forward.{name}", norm(f"{layer}.ffn_norm", x)) for name in ("w1", "w3"))
        x = x + linear(f"{layer}.feed_forward.w2", gate / (1 + np.exp(-gate)) * up)
    return linear("output", norm("model.norm", x))


@pytest.fixture(
    scope="module",
    params=[{}, {"bias": True, "rope_scaling": {"type": "linear", "factor": 2.0}}, {"num_key_value_heads": 8}],
    ids=["grouped", "bias and scaled rope", "a KV head for each head"],
)
def model(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("internlm2"), "internlm2", files=2, **SMALL | request.param)


def test_the_llama_that_validation_runs_computes_what_the_model_does(model):
    llama = load_source_model(model, shape_in(model), False, torch.device("cpu"), torch.float32)
    (found,) = llama.run([lambda: llama.module(torch.tensor([PROMPT])).logits[0].numpy()])
    np.testing.assert_allclose(found, own_logits(model, PROMPT), atol=1e-4)


def test_every_tensor_is_used_and_held_to_the_config(model):
    shape = shape_in(model)
    checked_source(model, shape)
    assert unused_tensors(stored_tensors(model), shape) == []
    with pytest.raises(BuildError, match=r"attention\.wqkv\.weight .* has the shape"):
        checked_source(model, shape.replace(kv_heads=1))


def test_the_attention_has_biases_unless_the_config_says_otherwise():
    config = model_config("internlm2", attention_bias=True)
    assert not read_shape(config).qkv_bias
    del config["bias"], config["attention_bias"]
    shape = read_shape(config)
    assert (shape.qkv_bias, shape.attention_output_bias, shape.mlp_bias) == (True, True, False)


def test_plan_converts_it_natively(tmp_path):
    config = write_model(tmp_path / "model", "internlm2", **SMALL) / "config.json"
    result = enginebuild("plan", *run_arguments(tmp_path)[1:3], "--model-config", config, "-o", "json")
    assert "enginebuild_builder.pipeline.stages.convert" in json.loads(result.stdout)["results"][0]["stages"][0]["argv"]
