import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.resources.build import InvalidResourceError, parse_resource
from enginebuild_api.resources.sets import EngineBuildSet
from enginebuild_api.resources.sets.expansion import expand
from enginebuild_cli.documents import read_builds
from tests.support.engines import WORKLOADS
from tests.support.sets import DTYPES, SPLITS, axis, set_document

NAMES = st.lists(st.text("abc", min_size=1, max_size=30), min_size=1, max_size=2).map(".".join)


def members(*matrix, **fields):
    return {member.name: member for member in expand(parse_resource(EngineBuildSet, set_document(*matrix, **fields)))}


def wide(name, count):
    return axis(name, **{f"{name}{index}": {} for index in range(count)})


def test_combinations_come_in_order_without_the_excluded_and_then_the_included():
    found = members(DTYPES, SPLITS, exclude=[{"dtype": "bf16", "tp": "tp1"}], include=[{"name": "plain"}])
    assert list(found) == ["demo-fp16-tp1", "demo-fp16-tp2", "demo-bf16-tp2", "demo-plain"]
    build = found["demo-bf16-tp2"].build()
    assert (build.spec.dtype, build.spec.ranks, build.spec.validation.skip) == ("bfloat16", 2, True)
    assert build.metadata.labels == {
        "enginebuild.dev/set": "demo",
        "matrix.enginebuild.dev/dtype": "bf16",
        "matrix.enginebuild.dev/tp": "tp2",
    }


def test_objects_merge_while_lists_and_sources_of_another_kind_replace():
    models = axis(
        "model",
        near={"model": {"volume": {"path": "other"}}, "validation": {"prompts": ["b"]}},
        hub={"model": {"huggingFace": {"repo": "a/b"}}},
        bare={"model": {"config": {"rope_scaling": None}}},
    )
    near, hub, bare = members(models, template={"validation": {"prompts": ["a"], "newTokens": 2}}).values()
    assert near.spec["model"] == {"volume": {"claimName": "models", "path": "other"}}
    assert near.spec["validation"] == {"prompts": ["b"], "newTokens": 2}
    assert hub.spec["model"] == {"huggingFace": {"repo": "a/b"}}
    assert bare.build().spec.model.config == {"rope_scaling": None}


def test_a_template_may_leave_the_model_to_the_matrix():
    given, lacking = members(axis("model", a={"model": {"config": {}}}, b={}), template={"model": None}).values()
    assert (given.problems, lacking.problems) == ([], ["spec.model: required"])


@pytest.mark.parametrize(
    ("matrix", "fields", "words"),
    [
        ([], {}, "has no member"),
        ([DTYPES, DTYPES], {}, "two axes are named dtype"),
        ([DTYPES], {"exclude": [{"dtpe": "fp16"}]}, "exclude[0].dtpe: the matrix has no such axis; did you mean dtype"),
        ([DTYPES], {"exclude": [{"dtype": "fp61"}]}, "the axis has no value 'fp61'"),
        ([DTYPES], {"exclude": [{}]}, "spec.exclude[0]"),
        ([DTYPES], {"include": [{"name": "fp16"}]}, "two members are named demo-fp16"),
        ([wide("a", 3), wide("b", 167)], {}, "501 members are more than the limit of 500"),
        ([wide(name, 100) for name in "abcdefgh"], {}, "combinations are more than the limit of 10000"),
    ],
)
def test_a_fault_of_the_matrix_names_its_field(matrix, fields, words):
    with pytest.raises(InvalidResourceError, match=re.escape(words)):
        members(*matrix, **fields)


@settings(max_examples=30)
@given(st.lists(NAMES, min_size=3, max_size=5, unique=True))
def test_names_are_valid_and_members_do_not_depend_on_the_other_values(names):
    name, *values = names
    before = members(axis("x", **{value: {} for value in values[1:]}), DTYPES, name=name)
    after = members(axis("x", **{value: {} for value in reversed(values)}), DTYPES, name=name)
    assert before.items() <= after.items()
    assert len(after) == len(before) + 2
    assert all(len(member.name) <= 63 and not member.problems for member in after.values())


def test_the_llama_set_is_the_nine_plain_examples():
    plain = read_builds([str(path) for path in WORKLOADS.glob("llama-*.yaml")])
    from_set = read_builds(str(WORKLOADS.parent / "sets/llama-3.2-1b.yaml"))
    assert len(from_set) == 9
    assert {build.metadata.name.removeprefix("llama-1b"): build.spec for build in from_set} == {
        build.metadata.name.removeprefix("llama-3.2-1b"): build.spec for build in plain
    }
