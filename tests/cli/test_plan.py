import json

import pytest
import yaml

from tests.support.cli import enginebuild, resource
from tests.support.models import model_config, write_model


@pytest.fixture
def plan(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(model_config()))
    return lambda text, *flags: enginebuild("plan", "-f", "-", "--model-config", config, *flags, stdin=text)


def test_an_engine_is_planned_with_explicit_limits(plan):
    spec = {"output": "TensorRTEngine", "validation": {}, "parallelism": {"tensor": 2, "context": 2}}
    (result,) = json.loads(plan(yaml.safe_dump(resource(**spec)), "-o", "json").stdout)["results"]
    assert [(stage["name"], stage["ranks"]) for stage in result["stages"]] == [
        ("convert", 4),
        ("build", 4),
        ("validate", 4),
    ]
    program, *words = result["stages"][1]["argv"]
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert program == "trtllm-build"
    limits = ("--max_batch_size", "--max_input_len", "--max_seq_len", "--max_num_tokens", "--max_beam_width")
    assert [options[name] for name in limits] == ["32", "511", "512", "8192", "1"]
    assert [manifest["kind"] for manifest in result["manifests"]] == ["Job", "MPIJob"]


def test_each_build_in_a_file_is_planned_and_a_doomed_one_exits_with_1(plan):
    result = plan(
        yaml.safe_dump_all([resource("good"), {"kind": "Secret"}, resource("bad", parallelism={"tensor": 3})])
    )
    assert result.returncode == 1
    assert "good:\n  convert, on 1 rank" in result.stdout
    assert "bad: would fail in prepare (InvalidSpec)" in result.stdout


def test_the_config_is_read_from_the_source(tmp_path):
    write_model(tmp_path / "model")
    text = yaml.safe_dump(resource())
    assert enginebuild("plan", "-f", "-", "--volume", f"models={tmp_path}", stdin=text).returncode == 0
    assert "--volume models=DIR" in enginebuild("plan", "-f", "-", stdin=text).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [("a: [", "not valid YAML"), ("", "no document"), (yaml.safe_dump(resource(dtpe="x")), "spec.dtpe: unknown field")],
)
def test_unreadable_input_exits_with_2_and_prints_no_json(plan, text, words):
    result = plan(text, "-o", "json")
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
