import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.parameters import count_parameters
from enginebuild_api.models.shape import ModelShape, read_shape
from tests.support.models import FAMILIES, LLAMA3_ROPE, model_config
from tests.support.preflight import MODELS


def shape_of(family="llama", without=(), **overrides):
    return read_shape({key: value for key, value in model_config(family, **overrides).items() if key not in without})


def test_reads_the_sizes():
    shape = shape_of()
    assert (shape.family.model_type, shape.layers, shape.heads, shape.kv_heads, shape.head_size) == (
        "llama",
        4,
        8,
        4,
        32,
    )
    assert (shape.rope_base, shape.rope_scaling, shape.norm_epsilon, shape.dtype) == (50000, None, 1e-5, "bfloat16")
    assert shape_of(head_dim=64).head_size == 64
    assert shape_of(head_dim=None, num_key_value_heads=None).kv_heads == 8


@pytest.mark.parametrize("scaling", [None, LLAMA3_ROPE, {"rope_type": "linear", "factor": 2.0}])
def test_both_spellings_of_rope_mean_the_same(scaling):
    old = shape_of(rope_theta=123456, rope_scaling=scaling)
    assert old == shape_of(rope_parameters={"rope_theta": 123456.0, **(scaling or {"rope_type": "default"})})
    assert (old.rope_base, old.rope_scaling) == (123456, scaling)


@pytest.mark.parametrize("name", MODELS)
def test_parameters_of_popular_models(name):
    assert count_parameters(read_shape(MODELS[name]["config"])).total == MODELS[name]["parameters"]


def test_yarn_is_spelled_out():
    assert shape_of(rope_scaling={"type": "yarn", "factor": 4, "beta_fast": None}).rope_scaling == {
        "rope_type": "yarn",
        "factor": 4,
        "original_max_position_embeddings": 512,
    }


@pytest.mark.parametrize(
    ("family", "biases"), [("llama", (True, True, True)), ("mistral", (False,) * 3), ("qwen2", (True, False, False))]
)
def test_only_llama_reads_the_bias_keys(family, biases):
    shape = shape_of(family, attention_bias=True, mlp_bias=True)
    assert (shape.qkv_bias, shape.attention_output_bias, shape.mlp_bias) == biases


@pytest.mark.parametrize(
    ("family", "overrides", "window"),
    [
        ("llama", {}, None),
        ("mistral", {}, 16),
        ("mistral", {"sliding_window": None}, None),
        ("mistral", {"without": ["sliding_window"]}, 4096),
        ("qwen2", {"max_window_layers": 0}, None),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 0}, 16),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 4}, None),
        ("qwen2", {"use_sliding_window": True, "layer_types": ["sliding_attention"] * 4}, 16),
    ],
)
def test_sliding_window(family, overrides, window):
    assert shape_of(family, **{"sliding_window": 16} | overrides).sliding_window == window


@pytest.mark.parametrize(
    ("overrides", "reason", "named"),
    [
        ({"architectures": ["MambaForCausalLM"], "num_attention_heads": None}, Reason.UNSUPPORTED_MODEL, "Mamba"),
        ({"architectures": None}, Reason.UNSUPPORTED_MODEL, "no architecture"),
        ({"without": ["hidden_size"]}, Reason.SOURCE_CORRUPT, "hidden_size"),
        ({"num_hidden_layers": 10**9}, Reason.SOURCE_CORRUPT, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, Reason.SOURCE_CORRUPT, "num_key_value_heads"),
        ({"head_dim": 33}, Reason.SOURCE_CORRUPT, "head_dim"),
        ({"rope_theta": float("nan")}, Reason.SOURCE_CORRUPT, "rope_theta"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, Reason.SOURCE_CORRUPT, "low_freq_factor"),
        ({"tie_word_embeddings": "false"}, Reason.SOURCE_CORRUPT, "tie_word_embeddings"),
    ],
)
def test_refusals_name_the_key(overrides, reason, named):
    with pytest.raises(BuildError, match=named) as caught:
        shape_of(**overrides)
    assert caught.value.reason is reason


KEYS = st.sampled_from(
    sorted({*model_config(), *LLAMA3_ROPE, "rope_scaling", "rope_parameters", "head_dim", "quantization_config"})
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["yarn", "linear", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from(sorted(FAMILIES)), st.dictionaries(KEYS, JSON_VALUES, max_size=2) | JSON_VALUES)
def test_any_json_gives_a_storable_shape_or_a_clear_error(family, damage):
    try:
        outcome = read_shape(model_config(family) | damage if isinstance(damage, dict) else damage)
    except BuildError as error:
        outcome = error
    if isinstance(outcome, BuildError):
        assert outcome.field == "spec.model"
    else:
        assert ModelShape.model_validate_json(json.dumps(outcome.dump())) == outcome
