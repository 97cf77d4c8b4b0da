import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.facts import Facts
from enginebuild_api.preflight import check_model
from enginebuild_api.resource import parse_build
from enginebuild_api.shape import read_shape
from tests.support.cli import resource
from tests.support.models import model_config


def findings(heads, kv_heads, layers=4, intermediate=1536, **parallelism):
    config = model_config(
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        hidden_size=heads * 64,
        num_hidden_layers=layers,
        intermediate_size=intermediate,
    )
    return check_model(parse_build(resource(parallelism=parallelism)).spec, Facts(shape=read_shape(config)))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (findings(9, 3, tensor=2), [("tensor-heads", "error")]),
        (findings(12, 4, tensor=6), [("tensor-kv-heads", "error")]),
        (findings(8, 8, intermediate=100, tensor=8), [("tensor-intermediate", "error")]),
        (findings(8, 8, pipeline=5), [("pipeline-layers", "error")]),
        (findings(9, 3, context=2), [("context-heads", "warning")]),
        (findings(9, 3, context=3), []),
        (findings(8, 2, tensor=8, pipeline=3), []),
    ],
)
def test_layout_rules(found, expected):
    assert [(finding.rule, finding.severity) for finding in found] == expected


def test_a_refusal_names_the_layouts_that_work():
    (finding,) = findings(9, 3, layers=30, tensor=2)
    assert str(finding) == (
        "spec.parallelism.tensor: 9 attention heads do not divide by 2. "
        "Layouts that work: TP1, TP3, each with PP up to 30. On 2 ranks: PP2."
    )


@given(st.integers(1, 8), st.integers(1, 8), st.integers(1, 8), st.integers(1, 16))
def test_every_suggested_layout_passes(kv_heads, group, layers, tensor):
    for finding in findings(kv_heads * group, kv_heads, layers, tensor=tensor):
        for size, stages in re.findall(r"TP(\d+)(?: x PP(\d+))?", finding.suggestion):
            assert not findings(kv_heads * group, kv_heads, layers, tensor=int(size), pipeline=int(stages or 1))
