import pytest

from enginebuild_api.hardware.gpus import GIB, GpuModel
from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_job
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.protocol.keys import publish_key, spec_key
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL
from tests.support.cli import resource
from tests.support.models import model_config


def spec_of(**spec):
    return parse_build(resource(**spec)).spec


def artifact_key(source="sha256:a", image=None, profiled=None, **spec):
    request = BuildRequest(run_id="r", spec=spec_of(**spec), workspace_uri="pvc://w")
    inputs = {MODEL: Fetched(folder="/m", digest=source)}
    facts = Facts(shape=read_shape(model_config(hidden_size=128, intermediate_size=256)), profiled_gpu=profiled)
    return resolve_job(request, facts, Resolved(image=image), inputs).key


@pytest.mark.parametrize(
    "edit",
    [
        {"suspend": True},
        {"run": {"startTimeoutSeconds": 5}},
        {"dtype": "auto", "parallelism": {"tensor": 1}, "gpu": {}, "quantization": {"calibration": {"samples": 512}}},
    ],
)
def test_edits_that_keep_the_running_attempt(edit):
    assert spec_key(spec_of(**edit)) == spec_key(spec_of())


@pytest.mark.parametrize(
    "edit",
    [{"dtype": "float16"}, {"validation": {"skip": False}}, {"run": {"image": "a"}}, {"workspace": {"claimName": "b"}}],
)
def test_edits_that_supersede_it(edit):
    assert spec_key(spec_of(**edit)) != spec_key(spec_of())


def test_an_artifact_is_keyed_on_the_models_contents_and_not_its_name():
    assert artifact_key(model={"huggingFace": {"repo": "a/b"}}) == artifact_key()
    assert artifact_key(dtype="bfloat16") == artifact_key()
    assert artifact_key(source="sha256:b") != artifact_key()


@pytest.mark.parametrize("edit", [{"limits": {"maxBatchSize": 1}}, {"gpu": {"product": "L4"}}, {"image": "a@sha256:b"}])
def test_limits_gpu_and_image_key_an_engine(edit):
    assert artifact_key(output="TensorRTEngine", **edit) != artifact_key(output="TensorRTEngine")


def test_keys_do_not_drift():
    """Stored resources and workspaces hold these, so a new field must leave them as they are."""
    assert spec_key(spec_of()) == "1452e35edcdca6b260550311b8efdc30"
    assert artifact_key() == "fe0e35fda9d91342d8385f2a68e69751"
    assert publish_key(spec_of(publish={"s3": {"uri": "s3://a"}, "latest": False})) == "78b0fc4d4e36"
    assert publish_key(spec_of(publish={"oci": {"repository": "a.test/b"}})) == "ec7343e80613"


def test_asking_for_latest_or_an_image_publishes_again():
    oci = {"repository": "a.test/b"}
    targets = [{"oci": oci | more} for more in ({}, {"image": {}}, {"image": {"base": "a.test/c:1"}})]
    assert len({publish_key(spec_of(publish=target)) for target in [*targets, {"oci": oci, "latest": True}]}) == 4


@pytest.mark.parametrize(("name", "artifacts"), [("auto", 3), ("fp8", 1)])
def test_a_gpus_profile_counts_where_it_changes_the_formats(name, artifacts):
    spec = {"output": "PyTorchCheckpoint", "gpu": {"product": "pool"}, "quantization": {"format": name}}
    profiles = [
        GpuModel(product="pool", compute_capability=each, memory_bytes=80 * GIB)
        for each in ("8.0", "8.9", "9.0", "10.0")
    ]
    assert len({artifact_key(profiled=each, **spec) for each in (None, *profiles)}) == artifacts
