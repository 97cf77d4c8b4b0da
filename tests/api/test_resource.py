"""The CLI's parser and a real API server accept and refuse the same resources, and name the same field."""

import json
from pathlib import Path

import pytest
import yaml

from enginebuild_api.resources.build import InvalidResourceError, parse_build
from hack.apiserver import api_server
from hack.generate import ROOT, generated_files
from tests.support.cli import resource

VOLUME = {"claimName": "models"}
REFUSED = [
    ({"paralelism": {"tensor": 2}}, "spec.paralelism"),
    ({"parallelism": {"tp": 2}}, "spec.parallelism.tp"),
    ({"limits": {"max_batch_size": 2}}, "spec.limits.max_batch_size"),
    ({"parallelism": {"tensor": 0}}, "spec.parallelism.tensor"),
    ({"parallelism": {"tensor": "2"}}, "spec.parallelism.tensor"),
    ({"parallelism": {"tensor": 1.5}}, "spec.parallelism.tensor"),
    ({"parallelism": {"tensor": True}}, "spec.parallelism.tensor"),
    ({"parallelism": {"tensor": 64, "pipeline": 64}}, "spec.parallelism"),
    ({"dtype": "fp16"}, "spec.dtype"),
    ({"output": "Engine"}, "spec.output"),
    ({"quantization": {"format": "int3"}}, "spec.quantization.format"),
    ({"limits": {"maxInputLen": 100, "maxSeqLen": 50}}, "spec.limits.maxInputLen"),
    ({"model": None}, "spec.model"),
    ({"model": {}}, "spec.model"),
    ({"model": {"volume": VOLUME, "huggingFace": {"repo": "a/b"}}}, "spec.model"),
    ({"model": {"huggingFace": {"repo": "https://huggingface.co/a/b"}}}, "spec.model.huggingFace.repo"),
    ({"model": {"huggingFace": {"repo": "a/b", "revision": 1234}}}, "spec.model.huggingFace.revision"),
    ({"model": {"volume": {"claimName": "Models"}}}, "spec.model.volume.claimName"),
    ({"model": {"volume": VOLUME | {"path": "/etc"}}}, "spec.model.volume.path"),
    ({"model": {"volume": VOLUME | {"path": "a/../../b"}}}, "spec.model.volume.path"),
    ({"model": {"volume": VOLUME | {"path": ".."}}}, "spec.model.volume.path"),
    ({"gpu": {"product": "NVIDIA H100"}}, "spec.gpu.product"),
    ({"validation": {"skip": "yes"}}, "spec.validation.skip"),
]
ACCEPTED = [
    {},
    {"gpu": None, "parallelism": {"tensor": None}},
    {"model": {"volume": VOLUME | {"path": "a..b/$(c) d"}}},
    {"model": {"config": {"hidden_size": 8, "rope_scaling": None, "any": [{"thing": 1}]}}},
    {"limits": {"maxInputLen": 50, "maxSeqLen": 50}},
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("apiserver")) as running:
        yield running


def create(server, document, *flags):
    return server.kubectl("create", "-f", "-", "-o", "json", *flags, input=json.dumps(document), check=False)


@pytest.mark.parametrize(("spec", "field"), REFUSED, ids=str)
def test_both_refuse_with_the_field(server, spec, field):
    with pytest.raises(InvalidResourceError) as error:
        parse_build(resource(**spec))
    assert error.value.problems[0].startswith(f"{field}: ")
    answer = create(server, resource(**spec), "--dry-run=server")
    assert answer.returncode != 0
    assert field in answer.stderr


@pytest.mark.parametrize("spec", ACCEPTED, ids=str)
def test_both_accept_and_mean_the_same(server, spec):
    answer = create(server, resource(**spec), "--dry-run=server")
    assert answer.returncode == 0, answer.stderr
    assert parse_build(json.loads(answer.stdout)).spec.dump() == parse_build(resource(**spec)).spec.dump()


@pytest.mark.parametrize("path", sorted((ROOT / "examples").rglob("*.yaml")), ids=lambda path: path.name)
def test_the_server_accepts_each_example(server, path):
    answer = server.kubectl("create", "--dry-run=server", "-f", path)
    assert answer.stdout.count("created") == len(list(yaml.safe_load_all(path.read_text())))


def test_a_new_resource_is_not_yet_observed_and_has_columns(server):
    assert json.loads(create(server, resource("listed")).stdout)["status"] == {"observedGeneration": -1}
    header = server.kubectl("get", "eb").stdout.splitlines()[0]
    assert header.split() == ["NAME", "MODEL", "GPUS", "READY", "REASON", "AGE"]


def test_generated_files_are_current():
    stale = [path for path, text in generated_files().items() if not Path(path).exists() or path.read_text() != text]
    assert not stale, "run ./dev generate"
